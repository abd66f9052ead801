"""The trainer's handle on one AppWorld server. `serve.py` is the other side."""

import json
import os
import shutil
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import Any

from trainer.environments.appworld.root import SHARED_DATA, Root
from trainer.environments.appworld.sandbox import SCRATCH

SCRIPT = Path(__file__).with_name("serve.py")
_EXIT_SECONDS = 5
_MAX_ANSWER_BYTES = 2**27
# Schedulers signal every process of a job, and the trainer has a step to finish.
_IGNORING_SIGNALS = ("/bin/sh", "-c", 'trap "" INT TERM; exec "$@"', "sh")


class ServerFault(RuntimeError):
    """The server failed, which says nothing about the policy."""


class Runaway(ServerFault):
    """The policy's code outlasted AppWorld's timeout, and went on until its processor time ran out."""


class Server:
    """It starts when it is first asked. `sandbox` goes before its command, and may be empty."""

    def __init__(self, root: Path, sandbox: Sequence[str], timeout: float, lifetime: int) -> None:
        self._root, self._sandbox, self._timeout, self._lifetime = Root(root), sandbox, timeout, lifetime
        self._process: subprocess.Popen[bytes] | None = None
        self._resources, self._tasks = ExitStack(), 0

    def begin(self, call: str, **arguments: object) -> Any:
        """A task's first call. A server that is worn or dead is replaced for it."""
        if not self._process or self._process.poll() is not None or self._tasks >= self._lifetime:
            self.stop()
            self._start()
        answer = self.ask(call, **arguments)
        self._tasks += 1
        return answer

    def ask(self, call: str, **arguments: object) -> Any:
        """A server that fails in any way is stopped, since its state is then unknown."""
        if not self._process:
            raise ServerFault("No AppWorld episode is under way. Call reset first.")
        try:
            return self._exchange(self._process, call, arguments)
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        if self._process and self._process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process, self._tasks = None, 0
        self._resources.close()

    def _start(self) -> None:
        keep, scratch = self._resources.enter_context, SCRATCH
        if not self._sandbox:
            scratch = Path(mkdtemp(prefix="skill-ledger-appworld-"))
            self._resources.callback(shutil.rmtree, scratch, ignore_errors=True)
        # Not a port: other users could reach that, and the code could turn its socket to any address.
        ours, theirs = socket.socketpair()
        ours.settimeout(self._timeout)
        self._channel, self._answers = keep(ours), keep(ours.makefile("rb"))
        self._log = keep(TemporaryFile())  # noqa: SIM115
        script: list[str | Path] = [self._root.python, "-P", SCRIPT, str(theirs.fileno())]
        with theirs:
            self._process = keep(
                subprocess.Popen(
                    [
                        *_IGNORING_SIGNALS,
                        *self._sandbox,
                        *script,
                        *(self._root.data / each for each in SHARED_DATA),
                    ],
                    cwd="/" if self._sandbox else scratch,
                    env=_variables(scratch),
                    pass_fds=[theirs.fileno()],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=self._log,
                    start_new_session=True,
                )
            )

    def _exchange(self, process: subprocess.Popen[bytes], call: str, arguments: object) -> Any:
        try:
            self._channel.sendall(f"{json.dumps([call, arguments])}\n".encode())
            answer = json.loads(self._answers.readline(_MAX_ANSWER_BYTES))
        except TimeoutError:
            raise ServerFault(f"AppWorld's server gave {call} no answer in {self._timeout:g} s.") from None
        except (OSError, ValueError) as error:
            with suppress(subprocess.TimeoutExpired):
                raise self._death(call, process.wait(_EXIT_SECONDS)) from error
            raise ServerFault(f"AppWorld's server gave {call} an answer that cannot be read.") from error
        if "error" in answer:
            raise ServerFault(f"AppWorld's server failed at {call}: {answer['error'][:500]}")
        return answer["result"]

    def _death(self, call: str, status: int) -> ServerFault:
        number = status - 128 if status > 128 else -status  # bubblewrap reports a signal as a shell does
        how = (
            f"signal {number}, {signal.strsignal(number)}"
            if number in signal.valid_signals()
            else f"exit status {status}"
        )
        message = f"AppWorld's server died before it answered {call} ({how})."
        if call == "start" and not self._tasks:  # Otherwise the log could quote a task's answers.
            self._log.seek(0)
            message += " " + self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        return (Runaway if number == signal.SIGPROF else ServerFault)(message.strip())


def _variables(scratch: Path) -> dict[str, str]:
    """All of the server's environment. The policy's code can read it."""
    return {
        **{name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ},
        **dict.fromkeys(["APPWORLD_ROOT", "HOME", "TMPDIR"], str(scratch)),
        "PATH": os.defpath,
        "PYTHONHASHSEED": "0",  # so that a set prints alike when an episode is played again
        "PYTHONUTF8": "1",
        "PYTHON_DOTENV_DISABLED": "1",  # AppWorld would load any .env file above its own folder
        "TZ": "UTC",
    }
