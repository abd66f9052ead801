"""The games in a data folder, as the official loader chooses them."""

import json
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ledger import LedgerError
from ledger.common.validation import expanded
from ledger.errors import suggestion
from trainer.types import Task

FAMILIES = {
    "pick_and_place_simple": "pick",
    "pick_clean_then_place_in_recep": "clean",
    "pick_cool_then_place_in_recep": "cool",
    "look_at_obj_in_light": "look",
    "pick_heat_then_place_in_recep": "heat",
    "pick_two_obj_and_place": "pick2",
}
DOWNLOAD = "Run alfworld-download, or set ALFWORLD_DATA or environment.options.data to the folder it filled."

_GAME, _RECORD = "game.tw-pddl", "traj_data.json"
_PUT_TEMPLATE = re.compile(r'action PutObject\s*\{\s*template :: "([^"]*)"')


@dataclass
class Survey:
    """What a split holds."""

    tasks: list[Task] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    """The reason for each, by its folder within the split."""
    wordings: set[str] = field(default_factory=set)
    """Of the command that puts a thing down, such as `move X to Y`."""

    def reasons(self) -> list[str]:
        return [f"{reason}: {count}" for reason, count in Counter(self.skipped.values()).most_common()]


class Catalogue:
    def __init__(self, data: str | os.PathLike[str] | None = None) -> None:
        data = data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld"
        self.folder = expanded(data).absolute()
        self._splits = self.folder / "json_2.1.1"
        if not self._splits.is_dir():
            raise LedgerError(f"There are no ALFWorld games in {self._splits}. {DOWNLOAD}")

    def splits(self) -> list[str]:
        return sorted(folder.name for folder in self._splits.iterdir() if folder.is_dir())

    def check(self, split: str) -> None:
        if split not in (found := self.splits()):
            raise LedgerError(
                f"{self._splits} has no split {split!r}; it has {', '.join(found) or 'none'}."
                f"{suggestion(split, found)} {DOWNLOAD}"
            )

    def tasks(self, split: str) -> list[Task]:
        return self.survey(split).tasks

    def survey(self, split: str) -> Survey:
        self.check(split)
        root, survey = self._splits / split, Survey()
        for trial in sorted({file.parent for name in (_GAME, _RECORD) for file in root.rglob(name)}):
            if reason := self._admit(trial, survey):
                survey.skipped[trial.relative_to(root).as_posix()] = reason
        if not survey.tasks:
            why = f" All were skipped ({', '.join(survey.reasons())})." if survey.skipped else ""
            raise LedgerError(f"{root} has no playable games.{why} {DOWNLOAD}")
        return survey

    def _admit(self, trial: Path, survey: Survey) -> str | None:
        """Adds the trial's game, or says why the official loader would skip it."""
        name = (trial / _GAME).relative_to(self.folder).as_posix()
        if "movable" in name:
            return "movable receptacle"
        if "Sliced" in name:
            return "sliced object"
        for file in (_GAME, _RECORD):
            if not (trial / file).exists():
                return f"no {file}"
        if not (family := FAMILIES.get(read_json(trial / _RECORD, "task_type")["task_type"])):
            return "unknown task type"
        game = read_json(trial / _GAME)
        if not game.get("solvable"):
            return "not marked solvable"
        survey.tasks.append(Task(name, family))
        found = _PUT_TEMPLATE.search(str(game.get("grammar")))
        survey.wordings.add(found[1].replace("{o}", "X").replace("{r}", "Y") if found else "unknown")
        return None


def read_json(path: Path, *texts: str) -> dict[str, Any]:
    """The object in a file, which must have a string under each of the keys `texts`."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise LedgerError(f"Cannot read {path}: {error}. {DOWNLOAD}") from error
    if not isinstance(content, dict):
        raise LedgerError(f"{path} does not hold a JSON object. {DOWNLOAD}")
    for key in texts:
        if not isinstance(content.get(key), str):
            raise LedgerError(f"{path} has no text under {key!r}. {DOWNLOAD}")
    return content
