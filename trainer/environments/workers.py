"""A `Host` in a process of its own: the parent's handle, and the process's main loop."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from tempfile import mkdtemp
from threading import Thread
from typing import Any

from trainer.environments.host import Call, Fault, Host

POLL_SECONDS = 0.2
GRACE_SECONDS = 3.0
"""How long environments have to close before their process is killed."""

# multiprocessing's own spawn would import the parent's main module again, and torch with it.
_BOOTSTRAP = (
    "import sys; _, channel, parent, *sys.path = sys.argv; del sys.argv[1:]; "
    f"from {__name__} import serve; serve(int(channel), int(parent))"
)


class Worker:
    def __init__(self, environment: str, options: Mapping[str, Any]) -> None:
        self._scratch = mkdtemp(prefix="skill-ledger-worker-")
        self.channel, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, str(theirs.fileno()), str(os.getpid()), *sys.path],
                env={**os.environ, "TMPDIR": self._scratch},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output is for the command's results.
                start_new_session=True,
            )
        self.send((environment, dict(options)))

    def send(self, message: object) -> None:
        with suppress(OSError):  # `receive` reports a dead worker.
            self.channel.send(message)

    def is_ready(self) -> bool:
        # A process that an environment forked can hold the channel open after the worker has died.
        return self.channel.poll() or self._process.poll() is not None

    def receive(self) -> Any:
        """The next answer of a worker that is ready, or a `Fault` if it has died."""
        with suppress(EOFError, OSError):
            if self.channel.poll():
                return self.channel.recv()
        status = self.end(time.monotonic() + GRACE_SECONDS)
        how = f"signal {-status}, {signal.strsignal(-status)}" if status < 0 else f"exit status {status}"
        return Fault(f"Its worker process died ({how}).")

    def end(self, deadline: float) -> int:
        """Wait for the process until `deadline`, then remove all that is left of it."""
        self.channel.close()
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(max(deadline - time.monotonic(), 0))
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            shutil.rmtree(self._scratch, ignore_errors=True)
        return self._process.returncode


def answer_in_parallel(work: Mapping[Worker, Mapping[int, Call]]) -> dict[int, Any]:
    """The answers by slot, up to and including the first `Fault`."""
    awaited = {worker: list(calls) for worker, calls in work.items()}
    for worker, calls in work.items():
        worker.send(list(calls.values()))
    answers = {}
    while busy := [worker for worker, slots in awaited.items() if slots]:
        wait([worker.channel for worker in busy], POLL_SECONDS)
        for worker in filter(Worker.is_ready, busy):
            answers[awaited[worker].pop(0)] = answer = worker.receive()
            if isinstance(answer, Fault):
                return answers
    return answers


def stop(workers: Sequence[Worker]) -> None:
    for worker in workers:
        worker.channel.close()
    deadline = time.monotonic() + GRACE_SECONDS
    for worker in workers:
        worker.end(deadline)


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
                # One answer a call, so that the parent knows which task a crash belongs to.
                for call in channel.recv():
                    channel.send(host.answer(call))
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
