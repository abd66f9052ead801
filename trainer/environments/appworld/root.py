"""The folder that holds AppWorld's virtual environment, its data and perhaps its official prompt."""

import os
import re
import shlex
from pathlib import Path

from ledger import LedgerError
from ledger.common.validation import expanded
from ledger.errors import suggestion
from trainer.types import Task

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
FAMILY = "appworld"
"""Test scenarios never occur in training, so any finer family would keep skills from the test tasks."""
SHARED_DATA = ("api_docs", "base_dbs")
"""The parts of the data that every task needs, and that hold no answers."""

# Where AppWorld's repository keeps the ReAct prompt: at release 0.1.3, and since.
_OFFICIAL_PROMPTS = ("experiments/prompts/react.txt", "experiments/prompts/react_code_agent/instructions.txt")
_TASK_LINE = re.compile(r"(?P<id>(?P<scenario>[A-Za-z0-9]+)_\d+)(:.*)?")


class Root:
    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self.path = expanded(path or os.environ.get("APPWORLD_ROOT") or "~/.cache/appworld").absolute()
        self.venv = self.path / "skill-ledger-venv"
        self.python = self.venv / "bin" / "python"
        self.stamp = self.venv / "installed.txt"
        """A copy of the requirements, written when all else is built."""
        self.data = self.path / "data"
        self._remedy = f"Run: trainer install-appworld --root {shlex.quote(str(self.path))}"

    def is_built(self) -> bool:
        return (
            self.python.exists()
            and self.stamp.exists()
            and self.stamp.read_text() == REQUIREMENTS.read_text()
        )

    def has_data(self) -> bool:
        return all((self.data / part).is_dir() for part in (*SHARED_DATA, "datasets", "tasks"))

    def check(self) -> None:
        if not self.is_built():
            raise LedgerError(f"AppWorld is not installed in {self.path}, or is out of date. {self._remedy}")
        if not self.has_data():
            raise LedgerError(f"AppWorld's data is not in {self.data}. {self._remedy}")

    def official_prompt(self) -> Path | None:
        return next((self.path / name for name in _OFFICIAL_PROMPTS if (self.path / name).is_file()), None)

    def task_files(self, task_id: str, *patterns: str) -> dict[str, str]:
        """By their paths from the root, with each byte as a character."""
        found = (file for pattern in patterns for file in (self.data / "tasks" / task_id).glob(pattern))
        return {
            str(file.relative_to(self.path)): file.read_bytes().decode("latin-1")
            for file in found
            if file.is_file()
        }

    def tasks(self, split: str) -> list[Task]:
        splits = {file.stem: file for file in sorted((self.data / "datasets").glob("*.txt"))}
        if split not in splits:
            raise LedgerError(
                f"{self.data / 'datasets'} has no split {split!r}; it has {', '.join(splits) or 'none'}."
                f"{suggestion(split, splits)}"
            )
        file = splits[split]
        lines = enumerate(map(str.strip, file.read_text("utf-8", errors="replace").splitlines()), 1)
        tasks = [self._task(line, f"{file}, line {number}") for number, line in lines if line]
        if not tasks:
            raise LedgerError(f"{file} lists no tasks.")
        return tasks

    def _task(self, line: str, place: str) -> Task:
        if not (found := _TASK_LINE.fullmatch(line)):
            raise LedgerError(f"{place}: {line[:80]!r} is not a task id, which reads SCENARIO_NUMBER.")
        if not (self.data / "tasks" / found["id"]).is_dir():
            raise LedgerError(f"{place}: there is no task {found['id']!r} in {self.data / 'tasks'}.")
        return Task(found["id"], FAMILY, found["scenario"])
