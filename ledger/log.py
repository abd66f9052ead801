"""Reading an outside agent's log: JSON Lines of skills and episodes, in step order."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from ledger.errors import LedgerError, suggestion
from ledger.events import Name
from ledger.skills import Level, SkillText
from ledger.validation import validated

MAX_LINE_LENGTH = 1_000_000
MAX_STEP_JUMP = 10_000


def _word(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _trimmed_keys(value: object) -> object:
    return _unique([(key.strip(), each) for key, each in value.items()]) if isinstance(value, dict) else value


class _Line(BaseModel):
    model_config = ConfigDict(frozen=True, extra="ignore", allow_inf_nan=False, coerce_numbers_to_str=True)

    step: int = Field(ge=0)
    family: Name | None = None


class SkillLine(_Line, SkillText):
    model_config = ConfigDict(extra="ignore")

    id: Name
    level: Annotated[Level, BeforeValidator(_word)]
    embedding: list[float] | None = Field(default=None, min_length=1)

    @property
    def text(self) -> SkillText:
        return SkillText(title=self.title, principle=self.principle, when_to_apply=self.when_to_apply)


class EpisodeLine(_Line):
    group: Name
    success: bool
    skills: Annotated[dict[Name, bool], BeforeValidator(_trimmed_keys)]
    reserved: Annotated[Level | None, BeforeValidator(_word)] = None
    id: Name | None = None
    probability: float | None = Field(default=None, ge=0, le=1)


_TYPES: dict[object, type[SkillLine | EpisodeLine]] = {"skill": SkillLine, "episode": EpisodeLine}


@dataclass
class LogStep:
    """One step's records by line number. Every episode has its id."""

    step: int
    first_line: int
    skills: dict[int, SkillLine] = field(default_factory=dict)
    episodes: dict[int, EpisodeLine] = field(default_factory=dict)


class Log:
    """`levels` holds every skill declared so far, starting with those that the ledger has from imports."""

    def __init__(self, path: Path, imported: Mapping[str, Level], dimensions: int | None) -> None:
        self.path, self.levels = path, dict(imported)
        self._dimensions = dimensions
        self._declared: dict[str, int] = {}
        self._families: dict[str, str] = {}

    def error(self, line: int, cause: str) -> LedgerError:
        return LedgerError(f"{self.path}, line {line}: {cause}")

    def steps(self) -> Iterator[LogStep]:
        """The steps that have records, each checked before it is given."""
        current: LogStep | None = None
        for number, record in self._records():
            if current is None or record.step != current.step:
                self._check_order(number, current.step if current else 0, record.step)
                if current:
                    yield self._checked(current)
                current = LogStep(record.step, number)
            self._check_family(number, record.family)
            if isinstance(record, SkillLine):
                self._declare(number, record)
                current.skills[number] = record
            else:
                current.episodes[number] = record
        if current is None:
            raise LedgerError(f"{self.path} holds no records.")
        yield self._checked(current)

    def _records(self) -> Iterator[tuple[int, SkillLine | EpisodeLine]]:
        if not self.path.is_file():
            cause = (
                "it is read twice, so it must be a regular file"
                if self.path.exists()
                else "there is no such file"
            )
            raise LedgerError(f"Cannot read {self.path}: {cause}.")
        with self.path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise self.error(number, f"the line is over the limit of {MAX_LINE_LENGTH:,} characters.")
                if not line.isspace():
                    yield number, self._record(number, line)

    def _record(self, number: int, line: str) -> SkillLine | EpisodeLine:
        try:
            data = _DECODER.decode(line.encode().decode("utf-8-sig"))  # joined files have a BOM in the middle
            if not isinstance(data, dict):
                raise ValueError("a line must be one JSON object")
            fields = _unique([(key.strip().lower(), value) for key, value in data.items()])
        except UnicodeError:
            raise self.error(number, "this is not UTF-8 text. Save the file as UTF-8.") from None
        except json.JSONDecodeError as error:
            raise self.error(
                number, f"this is not one whole JSON object: {error.msg} (column {error.pos + 1})."
            ) from None
        except RecursionError:
            raise self.error(number, "the record is nested too deeply.") from None
        except ValueError as error:
            raise self.error(number, f"{error}.") from None
        model = _TYPES.get(str(_word(fields.get("type"))))
        if model is None:
            raise self.error(number, 'type must be "skill" or "episode".')
        for key in fields:
            if (meant := _mistyped(model, key)) and meant not in fields:
                raise self.error(number, f"unknown key {key!r}. Did you mean {meant!r}?")
        present = {key: value for key, value in fields.items() if value != ""}
        return validated(model, present, f"{self.path}, line {number}")

    def _check_order(self, line: int, previous: int, step: int) -> None:
        if step < previous:
            raise self.error(
                line, f"step {step} comes after step {previous}, but a log must be in step order."
            )
        if step - previous > MAX_STEP_JUMP:
            cause = f"the step jumps from {previous} to {step}, by over {MAX_STEP_JUMP:,}. Is it a timestamp?"
            raise self.error(line, cause)

    def _check_family(self, line: int, family: str | None) -> None:
        if family and (first := self._families.setdefault(family.casefold(), family)) != family:
            raise self.error(line, f"the family {family!r} was written {first!r} before. Use one spelling.")

    def _declare(self, line: int, skill: SkillLine) -> None:
        if skill.id in self._declared:
            raise self.error(
                line, f"the skill {skill.id!r} was already declared on line {self._declared[skill.id]}."
            )
        if skill.id in self.levels and skill.step > 0:
            raise self.error(
                line, f"the id {skill.id!r} belongs to a skill that was imported into the ledger."
            )
        if skill.embedding:
            self._dimensions = self._dimensions or len(skill.embedding)
            if len(skill.embedding) != self._dimensions:
                raise self.error(
                    line, f"the embedding has {len(skill.embedding)} numbers, not {self._dimensions}."
                )
            if not any(skill.embedding):
                raise self.error(line, "the embedding is all zeros, so it has no direction.")
        self._declared[skill.id], self.levels[skill.id] = line, skill.level

    def _checked(self, step: LogStep) -> LogStep:
        places: Counter[str] = Counter()
        lines: dict[str, int] = {}
        for line, episode in step.episodes.items():
            if step.step == 0:
                raise self.error(
                    line, "step 0 holds only the starting skills. Number the episodes' steps from 1."
                )
            name = episode.id or f"{episode.group[:180]}.{places[episode.group[:180]]}"
            places[episode.group[:180]] += 1
            if lines.setdefault(name, line) != line:
                raise self.error(
                    line, f"the episode id {name!r} is already used in this step, on line {lines[name]}."
                )
            step.episodes[line] = episode.model_copy(update={"id": name})
            for skill, injected in episode.skills.items():
                if skill not in self.levels:
                    hint = suggestion(skill, self.levels)
                    raise self.error(
                        line, f"the skill {skill!r} is not declared at or before this step.{hint}"
                    )
                if injected and self.levels[skill] == episode.reserved:
                    cause = f"it is reserved free of {episode.reserved}-level skills, yet injects {skill!r}."
                    raise self.error(line, cause)
        return step


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {repeated[:80]!r} occurs twice")
    return result


_DECODER = json.JSONDecoder(object_pairs_hook=_unique)


@lru_cache(maxsize=1000)
def _mistyped(model: type[BaseModel], key: str) -> str | None:
    """Other keys are ignored, but a near miss of one of ours would silently change the result."""
    if key in model.model_fields:
        return None
    return next(iter(get_close_matches(key[:80], model.model_fields, n=1, cutoff=0.85)), None)
