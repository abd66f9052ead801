"""The environments of one process: one for each live episode, reused from batch to batch."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from traceback import extract_tb
from typing import Any, Literal

from ledger import LedgerError
from trainer.loading import build, describe
from trainer.types import Environment, Opening, Task, Transition

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Call:
    seat: int
    """Which of the host's environments answers."""
    method: Literal["build", "tasks", "reset", "step"]
    argument: Any = None


@dataclass(frozen=True)
class Fault:
    """Why a call has no result. It is text because not every exception survives pickling."""

    cause: str


class Host:
    def __init__(self, environment: str, options: Mapping[str, Any]) -> None:
        self._path = environment
        self._options = options
        self._seats: dict[int, Environment] = {}

    def answer(self, call: Call) -> Any:
        """The call's result, or a `Fault`."""
        try:
            return self._run(call)
        except LedgerError as error:
            return Fault(str(error))
        except (Exception, SystemExit) as error:
            frames = extract_tb(error.__traceback__)
            origin = next(frame for frame in reversed(frames) if "pydantic" not in Path(frame.filename).parts)
            return Fault(f"{describe(error)} ({origin.filename}, line {origin.lineno})")

    def answer_all(self, calls: Mapping[int, Call]) -> dict[int, Any]:
        """The answers by slot, up to and including the first `Fault`."""
        answers = {}
        for slot, call in calls.items():
            answers[slot] = self.answer(call)
            if isinstance(answers[slot], Fault):
                break
        return answers

    def close(self) -> None:
        while self._seats:
            _, environment = self._seats.popitem()
            try:
                if close := getattr(environment, "close", None):
                    close()
            except Exception as error:
                logger.warning("The environment %r failed to close. %s", self._path, describe(error))

    def _run(self, call: Call) -> Any:
        if call.seat not in self._seats:
            self._seats[call.seat] = build(
                "environment", self._path, self._options, ("tasks", "reset", "step")
            )
        environment = self._seats[call.seat]
        match call.method:
            case "build":
                return None
            case "tasks":
                return [_checked(task, Task) for task in environment.tasks(call.argument)]
            case "reset":
                return _checked(environment.reset(call.argument), Opening)
            case "step":
                return _checked(environment.step(call.argument), Transition)


def _checked(result: object, expected: type) -> object:
    if not isinstance(result, expected):
        raise LedgerError(f"It returned {type(result).__name__}, not trainer.types.{expected.__name__}.")
    return result
