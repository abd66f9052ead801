"""AppWorld behind a socket. This is a script for AppWorld's Python, which has no `trainer`.

Its arguments are the socket's descriptor and the folders of the shared data. Each line that it reads names a
method of `Handler`, and gets a line back. Standard input stays open for as long as the parent lives.
"""
# mypy: disable-error-code="import-not-found"

import fcntl
import gc
import json
import os
import resource
import select
import shutil
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

GRACE_SECONDS = 5
"""The processor time that code may use beyond AppWorld's timeout, which a bare `except` can swallow."""
CODE_BYTES = 2**30
"""The memory that one block of code may add."""
EXPERIMENT = "episode"


def main() -> None:
    scratch = Path.cwd()

    def vanish(*_: object) -> None:
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)

    die_with_parent(vanish)
    gc.set_threshold(50_000)  # Loading the apps makes many objects, and little garbage.
    Path("data").mkdir()
    for folder in map(Path, sys.argv[2:]):
        Path("data", folder.name).symlink_to(folder)
    handler, channel = Handler(), socket.socket(fileno=int(sys.argv[1]))
    for line in channel.makefile("rb"):
        name, arguments = json.loads(line)
        try:
            answer = {"result": getattr(handler, name)(**arguments)}
        except Exception as error:  # A judge's message could quote the task's answers.
            answer = {"error": type(error).__name__ + ("" if name == "judge" else f": {error}")}
        channel.sendall(f"{json.dumps(answer)}\n".encode())
    vanish()


class Handler:
    """A process either plays or judges, so that the policy's code never shares one with any answers."""

    def start(self, task_id: str, files: Mapping[str, str], code_seconds: int) -> dict[str, Any]:
        lay_out(files)
        self._world = world_class()(
            task_id, EXPERIMENT, load_ground_truth=False, timeout_seconds=code_seconds
        )
        task, details = self._world.task, ("first_name", "last_name", "email", "phone_number")
        supervisor = {name: task.supervisor[name] for name in details}
        return {"goal": task.instruction, "supervisor": supervisor, "apps": task.app_descriptions}

    def execute(self, code: str, max_bytes: int) -> tuple[str, bool]:
        """The output, and whether the code has declared the task complete."""
        return clip(self._world.execute(code).rstrip(), max_bytes), self._world.task_completed()

    def changes(self) -> dict[str, str]:
        """To the apps' databases, by file name."""
        folder = Path(self._world.output_db_home_path_on_disk)
        return {file.name: file.read_bytes().decode("latin-1") for file in folder.iterdir()}

    def judge(self, task_id: str, files: Mapping[str, str], changes: Mapping[str, str]) -> bool:
        from appworld import evaluate_task

        folder = f"experiments/outputs/{EXPERIMENT}/tasks/{task_id}/dbs"
        lay_out({**files, **{f"{folder}/{Path(name).name}": text for name, text in changes.items()}})
        return bool(evaluate_task(task_id, EXPERIMENT, save_report=False).success)


def lay_out(files: Mapping[str, str]) -> None:
    """These files in the place of all that the last task left."""
    from appworld import AppWorld

    AppWorld.close_all()
    for folder in ("data/tasks", "experiments"):
        shutil.rmtree(folder, ignore_errors=True)
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text.encode("latin-1"))


def world_class() -> Any:
    from appworld import AppWorld

    class LimitedAppWorld(AppWorld):  # type: ignore[misc]
        def execute(self, code: str) -> str:
            try:
                output: str = super().execute(code)
            except OSError:  # AppWorld reports those of the code itself, so this is the machine's.
                raise
            except BaseException as error:  # such as a KeyboardInterrupt that the code raised
                output = f"Execution failed. Traceback:\n{type(error).__name__}: {error}"
            finally:
                self.safety_guard.disable()
            return output.encode(errors="backslashreplace").decode()

        def _shell_run_cell(self, code: str) -> Any:
            with limits(self.timeout_seconds):
                return super()._shell_run_cell(code)

        def save_logs(self) -> None:
            """Nothing reads the transcript, and writing it fails once the code has printed a surrogate."""

    return LimitedAppWorld


def clip(output: str, limit: int) -> str:
    """The start and the end, within `limit` bytes. Bytes bound the tokens, and characters do not."""
    data = output.encode()
    if len(data) <= limit:
        return output
    gap = f"\n[The output has {len(data)} bytes, and its middle is left out. Print less.]\n"
    half = (limit - len(gap)) // 2
    return data[:half].decode(errors="ignore") + gap + data[-half:].decode(errors="ignore")


@contextmanager
def limits(seconds: int) -> Iterator[None]:
    """SIGPROF and SIGIO have no handler meanwhile, so they end even a loop that never returns to Python."""
    import psutil

    soft, hard = resource.getrlimit(resource.RLIMIT_AS)
    if soft == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + CODE_BYTES, hard))
    vanish = signal.signal(signal.SIGIO, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_PROF, seconds + GRACE_SECONDS)
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (soft, hard))
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGIO, vanish)


def die_with_parent(vanish: Callable[..., None]) -> None:
    """Has the kernel send SIGIO when standard input closes. The code could starve a watching thread."""
    signal.signal(signal.SIGIO, vanish)
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC)
    if select.select([sys.stdin], [], [], 0)[0]:
        vanish()


if __name__ == "__main__":
    main()
