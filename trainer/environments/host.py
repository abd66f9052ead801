"""The environments of one process: one for each live episode, reused from one to the next."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from inspect import signature
from pathlib import Path
from traceback import extract_tb
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import JsonValue, TypeAdapter

from ledger import LedgerError, SkillText
from ledger.common.loading import describe
from trainer.runtime.loading import build
from trainer.runtime.tracebacks import show_traceback
from trainer.types import Environment, Opening, Task, Transition

logger = logging.getLogger(__name__)
_T = TypeVar("_T")
_NOTES = TypeAdapter(dict[str, JsonValue])

OptionalMethod = Literal["planned_reply", "legal_replies", "hints", "notes"]
HostMethod = Literal["build", "has", "tasks", "reset", "step", "last_step"] | OptionalMethod


@dataclass(frozen=True)
class HostCall:
    slot: int
    """Which of the host's environments answers."""
    method: HostMethod
    argument: Any = None


@dataclass(frozen=True)
class Fault:
    """Why a call has no result. It is text because not every exception survives pickling."""

    cause: str


class Host:
    def __init__(self, environment: str, options: Mapping[str, Any]) -> None:
        self._path = environment
        self._options = options
        self._slots: dict[int, Environment] = {}

    def answer(self, call: HostCall) -> Any:
        """The call's result, or a `Fault`. An environment that fails is not used again."""
        try:
            return self._run(call)
        except LedgerError as error:
            fault = Fault(str(error))
        except (Exception, SystemExit) as error:
            show_traceback(error)
            frames = extract_tb(error.__traceback__)
            origin = next(frame for frame in reversed(frames) if "pydantic" not in Path(frame.filename).parts)
            fault = Fault(f"{describe(error)} ({origin.filename}, line {origin.lineno})")
        self._discard(call.slot)
        return fault

    def close(self) -> None:
        for slot in list(self._slots):
            self._discard(slot)

    def _discard(self, slot: int) -> None:
        try:
            if close := getattr(self._slots.pop(slot, None), "close", None):
                close()
        except Exception as error:
            logger.warning("The environment %r failed to close. %s", self._path, describe(error))

    def _run(self, call: HostCall) -> Any:
        if call.slot not in self._slots:
            self._slots[call.slot] = build(
                "environment", self._path, self._options, ("tasks", "reset", "step")
            )
        environment: Any = self._slots[call.slot]
        match call.method:
            case "build":
                return None
            case "has":
                return callable(getattr(environment, call.argument, None))
            case "tasks":
                return [_checked(task, Task) for task in environment.tasks(call.argument)]
            case "reset":
                task, seed = call.argument
                seeded = {"seed": seed} if "seed" in signature(environment.reset).parameters else {}
                return _checked(environment.reset(task, **seeded), Opening)
            case "step":
                return _checked(environment.step(call.argument), Transition)
            case "last_step":
                last = _checked(environment.step(call.argument), Transition)
                if last.done or not hasattr(environment, "succeeded"):
                    return last
                won = environment.succeeded()
                return replace(last, success=_checked(bool(won) if isinstance(won, np.bool_) else won, bool))
            case "planned_reply":
                return _checked(environment.planned_reply(), str)
            case "legal_replies":
                return [_checked(reply, str) for reply in environment.legal_replies()]
            case "hints":
                return [_checked(hint, SkillText) for hint in environment.hints(call.argument)]
            case "notes":
                return _NOTES.validate_python(environment.notes(call.argument))


def _checked(result: object, expected: type[_T]) -> _T:
    if not isinstance(result, expected):
        name = f"{expected.__module__}.{expected.__name__}".removeprefix("builtins.")
        raise LedgerError(f"It returned {type(result).__name__}, not {name}.")
    return result
