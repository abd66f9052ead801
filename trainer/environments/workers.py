"""A `Host` in a process of its own: the parent's handle, and the process's main loop. It needs POSIX."""

import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from tempfile import mkdtemp
from threading import Lock, Thread
from typing import Any, Protocol

from trainer.environments.host import Host, HostCall

POLL_SECONDS = 0.2
GRACE_SECONDS = 3.0
"""How long environments have to close before their process is killed."""

# multiprocessing's own spawn would import the parent's main module again, and torch with it.
_BOOTSTRAP = (
    "import sys; _, channel, parent, *sys.path = sys.argv; del sys.argv[1:]; "
    f"from {__name__} import serve; serve(int(channel), int(parent))"
)


class WorkerLost(Exception):
    """A worker died, or gave no answer in time. Its episodes are lost with it."""


class Worker(Protocol):
    def answer(self, call: HostCall, timeout: float | None) -> Any:
        """The host's answer. Raises `WorkerLost`."""

    def end(self) -> None:
        """Remove all that is left of it. Any thread may call this, and more than once."""


def timed_out(timeout: float | None) -> WorkerLost:
    return WorkerLost(f"Its worker gave no answer within environment.timeout, {timeout:g} s.")


class ProcessWorker:
    def __init__(self, environment: str, options: Mapping[str, Any]) -> None:
        self._scratch = mkdtemp(prefix="skill-ledger-worker-")
        self._channel, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), str(os.getpid()), *sys.path],
                env={**os.environ, "TMPDIR": self._scratch},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for the command's results.
                start_new_session=True,
            )
        self._ending, self._ended = Lock(), False
        self._send((environment, dict(options)))

    def answer(self, call: HostCall, timeout: float | None) -> Any:
        deadline = time.monotonic() + (timeout or math.inf)
        self._send(call)
        with suppress(EOFError, OSError):
            # A process that an environment forked can hold the channel open after the worker has died.
            while not self._channel.poll(POLL_SECONDS) and self._process.poll() is None:
                if time.monotonic() > deadline:
                    raise timed_out(timeout)
            if self._channel.poll():
                return self._channel.recv()
        self.end()
        status = self._process.returncode
        how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
        raise WorkerLost(f"Its worker process died ({how}).")

    def end(self) -> None:
        with self._ending:
            if self._ended:
                return
            self._ended = True
            # Shut down and not closed, as another thread may be waiting on it.
            with socket.socket(fileno=os.dup(self._channel.fileno())) as line, suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(GRACE_SECONDS)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            shutil.rmtree(self._scratch, ignore_errors=True)

    def _send(self, message: object) -> None:
        with suppress(OSError):  # `answer` reports a dead worker.
            self._channel.send(message)


def serve(descriptor: int, parent: int) -> None:
    # Schedulers signal every process of a job. A handler, unlike SIG_IGN, is not passed on to children.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    os.set_inheritable(descriptor, False)
    scratch = os.environ["TMPDIR"]
    Thread(target=_outlive_briefly, args=(parent, scratch), daemon=True).start()
    with suppress(EOFError, OSError), Connection(descriptor) as channel:
        host = Host(*channel.recv())
        try:
            while True:
                channel.send(host.answer(channel.recv()))
        finally:
            host.close()
    _vanish(scratch)


def _outlive_briefly(parent: int, scratch: str) -> None:
    while os.getppid() == parent:
        time.sleep(POLL_SECONDS)
    time.sleep(GRACE_SECONDS)
    _vanish(scratch)


def _vanish(scratch: str) -> None:
    """End this worker and whatever its environments started, leaving no files."""
    shutil.rmtree(scratch, ignore_errors=True)
    with suppress(OSError, ValueError):
        sys.stdout.flush()
    os.killpg(os.getpid(), signal.SIGKILL)
