"""ALFWorld's text games, on the stock engine."""

import json
import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ledger import LedgerError
from ledger.errors import suggestion
from trainer.types import Observation, Opening, Task, Transition

FAMILIES = {
    "pick_and_place_simple": "pick",
    "pick_clean_then_place_in_recep": "clean",
    "pick_cool_then_place_in_recep": "cool",
    "look_at_obj_in_light": "look",
    "pick_heat_then_place_in_recep": "heat",
    "pick_two_obj_and_place": "pick2",
}
INSTRUCTIONS = "You are doing a household task in a text game. Each turn, you give one command."
REQUEST = (
    "Reason briefly inside <think> </think> tags, then give exactly one of the admissible commands "
    "inside <action> </action> tags."
)
NO_ACTION = "(no command)"
MAX_ACTION_LENGTH = 100

_GAME_FILE = "game.tw-pddl"
_BANNER = "-= Welcome to TextWorld, ALFRED! =-"
_GOAL_MARKER = "Your task is to: "
_ACTION = re.compile(r"<action>([^<]*)</action>")
_DOWNLOAD = "Run alfworld-download, or set ALFWORLD_DATA or environment.options.data to the folder it filled."


class ALFWorld:
    def __init__(self, data: str | os.PathLike[str] | None = None) -> None:
        if find_spec("textworld") is None or find_spec("alfworld") is None:
            raise LedgerError("ALFWorld is not installed. Run: pip install 'skill-ledger[alfworld]'")
        self._data = Path(data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser()
        self._splits = self._data / "json_2.1.1"
        if not self._splits.is_dir():
            raise LedgerError(f"There are no ALFWorld games in {self._splits}. {_DOWNLOAD}")
        self._engine: Any = None

    def tasks(self, split: str) -> list[Task]:
        found = sorted(folder.name for folder in self._splits.iterdir() if folder.is_dir())
        if split not in found:
            raise LedgerError(
                f"{self._splits} has no split {split!r}; it has {', '.join(found) or 'none'}."
                f"{suggestion(split, found)} {_DOWNLOAD}"
            )
        games = (game.relative_to(self._data) for game in sorted((self._splits / split).rglob(_GAME_FILE)))
        tasks = [Task(game.as_posix(), family) for game in games if (family := self._playable_family(game))]
        if not tasks:
            raise LedgerError(f"{self._splits / split} has no playable games. {_DOWNLOAD}")
        return tasks

    def reset(self, task: Task) -> Opening:
        # Every engine maps a copy of the planner that is never released, so one serves all episodes.
        self._engine = self._engine or _new_engine()
        self._engine.load(str(self._data / task.id))
        state = self._engine.reset()
        scene, goal = state.feedback.removeprefix(_BANNER).split(_GOAL_MARKER)
        return Opening(INSTRUCTIONS, goal.strip(), _observation(scene, state))

    def step(self, reply: str) -> Transition:
        action, valid = read_action(reply)
        state, _, done = self._engine.step(action)
        return Transition(action, _observation(state.feedback, state), valid, bool(done), bool(state["won"]))

    def _playable_family(self, game: Path) -> str | None:
        """The game's family, or None where the official loader would skip the game."""
        record = self._data / game.with_name("traj_data.json")
        if "movable" in str(game) or "Sliced" in str(game) or not record.exists():
            return None
        family = FAMILIES.get(_read_json(record)["task_type"])
        return family if family and _read_json(self._data / game).get("solvable") else None


def read_action(reply: str) -> tuple[str, bool]:
    """The command in a reply, and whether the reply is well formed: reasoning first, then a command."""
    reasoning, closed, rest = reply.lower().partition("</think>")
    found = _ACTION.search(rest) or _ACTION.search(reasoning)
    action = " ".join(found[1].split())[:MAX_ACTION_LENGTH] if found else ""
    valid = bool(action and closed and "<think>" in reasoning and _ACTION.search(rest))
    return action or NO_ACTION, valid


def _observation(text: str, state: Any) -> Observation:
    commands = ", ".join(command for command in state["admissible_commands"] if command != "help")
    return Observation(text.strip(), f"Admissible commands: {commands}\n\n{REQUEST}")


def _new_engine() -> Any:
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    return AlfredDemangler(PddlEnv(EnvInfos(won=True, admissible_commands=True)))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise LedgerError(f"Cannot read {path}: {error}. {_DOWNLOAD}") from error
