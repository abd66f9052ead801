"""Kills the processes that runs leave behind, wherever they have moved in the tree of processes.

Only a daemon that has left its process group and also cleared its environment escapes.
A trial also runs this file as a script if it is itself killed, so it imports nothing of the package.
"""

import os
import shutil
import signal
import sys
import time
from collections.abc import Set
from contextlib import suppress

import psutil

MARK = "LEDGER_TRIAL_RUN"
"""In the environment of each process of a run: the run's own folder, with a slash at its end."""


def kill_marked(folder: str, older: Set[int] = frozenset()) -> None:
    """Of the runs in `folder`. The `older` processes were there before them, and are not looked at."""
    seen = {*older, os.getpid()}
    while found := [pid for pid in psutil.pids() if pid not in seen and _is_marked(pid, folder)]:
        seen.update(found)
        for pid in found:
            kill_tree(pid)


def kill_tree(pid: int) -> None:
    """With its descendants and their process groups, which may have dropped the mark."""
    with suppress(psutil.Error):
        for each in [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]:
            with suppress(OSError):
                os.killpg(os.getpgid(each), signal.SIGKILL)


def _is_marked(pid: int, folder: str) -> bool:
    try:
        process = psutil.Process(pid)
        if not (variables := process.environ()) and process.status() == psutil.STATUS_RUNNING:
            time.sleep(0.01)  # a process has no environment while it loads its program
            variables = process.environ()
    except (psutil.Error, OSError):
        return False
    return bool(variables.get(MARK, "").startswith(folder))


if __name__ == "__main__":
    kill_marked(sys.argv[1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
