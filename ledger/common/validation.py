"""Turning what people type into validated models, with errors that name the key and the cause."""

import tomllib
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails, PydanticSerializationError

from ledger.errors import LedgerError, suggestion

_M = TypeVar("_M", bound=BaseModel)
_MAX_PROBLEMS = 3
MAX_DOTS_IN_A_LINE = 100


class Strict(BaseModel):
    """Has no unknown keys, and takes no true or false for a number."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _is_no_truth_value(cls, value: object, field: ValidationInfo) -> object:
        kind = cls.model_fields[field.field_name or ""].annotation
        if isinstance(value, bool) and kind in (int, float, int | None, float | None):
            raise ValueError("must be a number")
        return value


def validated(model: type[_M], data: object, where: str) -> _M:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise LedgerError(f"{where}: {described(error.errors(), model)}") from None


def as_json(model: BaseModel, where: str) -> str:
    """A plain string may hold half of a surrogate pair, which validation lets through."""
    try:
        return model.model_dump_json()
    except PydanticSerializationError:
        raise LedgerError(f"{where} holds text that is not valid Unicode.") from None


def described(problems: Iterable[ErrorDetails], model: type[BaseModel] = BaseModel) -> str:
    # A mistyped key also shows as a missing one; the typo is the cause.
    first = sorted(problems, key=lambda each: each["type"] != "extra_forbidden")[:_MAX_PROBLEMS]
    return " ".join(_describe(model, each) for each in first)


def expanded(path: str | PathLike[str]) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise LedgerError(f"{path} starts with a home folder that is not known.") from None


def overridden(data: Mapping[str, Any], assignments: Iterable[str]) -> dict[str, Any]:
    """`data` with each KEY=VALUE applied. Dots in a key reach into tables."""
    result = dict(data)
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise LedgerError(f"--set takes KEY=VALUE, not {assignment!r}.")
        *sections, name = key.strip().split(".")
        table = result
        for section in sections:
            if not isinstance(inner := table.get(section, {}), dict):
                raise LedgerError(f"--set {key}: {section} is a value, not a table.")
            table[section] = table = dict(inner)
        table[name] = _value(value.strip())
    return result


def parse_toml(text: str) -> dict[str, Any]:
    """tomllib's time grows with the square of the parts of a key, so those are limited first."""
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > MAX_DOTS_IN_A_LINE:
            raise ValueError(
                f"line {number} is over the limit of {MAX_DOTS_IN_A_LINE} dots, or nested too deeply"
            )
    return tomllib.loads(text)


def _value(text: str) -> object:
    """A TOML value; a bare word is a string."""
    try:
        return parse_toml(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def _keys(model: type[BaseModel]) -> list[str]:
    keys = []
    for name, field in model.model_fields.items():
        keys.append(name)
        for kind in get_args(field.annotation) or [field.annotation]:
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                keys += (f"{name}.{key}" for key in _keys(kind))
    return keys


def _describe(model: type[BaseModel], problem: ErrorDetails) -> str:
    key = ".".join(map(str, problem["loc"]))[:100]
    if problem["type"] == "extra_forbidden":
        known = _keys(model)
        if isinstance(table := problem["input"], dict) and (inner := next(iter(table), None)) in known:
            key = f"{key}.{inner}"  # a right key in a table that it does not need
        misplaced = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
        hint = f" Did you mean {misplaced[0]!r}?" if misplaced else suggestion(key, known)
        return f"unknown key {key!r}.{hint}"
    if problem["type"] == "missing":
        return f"{key} is missing."
    if problem["type"] == "string_pattern_mismatch":
        return f"{key} holds a control character."
    cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    # Strings are not repeated: one may be a secret in the wrong place.
    given = f" (it is {problem['input']!r:.40})" if isinstance(problem["input"], int | float) else ""
    return f"{key}{': ' if key else ''}{cause[:1].lower()}{cause[1:]}{given}."
