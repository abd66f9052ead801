"""What every format is read into, and written from."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import JsonValue

from ledger.common.jsonl import unique
from ledger.common.validation import validated
from ledger.core.candidates import Candidate, ImportOptions, Origin
from ledger.core.skills import Applies, SkillText
from ledger.errors import LedgerError
from ledger.guards.credentials import scrubbed

MAX_BYTES = 50_000_000
MAX_ENTRIES, MAX_ENTRY_SIZE = 10_000, 2_000_000
STAMP = ("run", "step", "head")
_STAND_IN_LENGTH = 1_000

Json = dict[str, JsonValue]


class BankEntry(NamedTuple):
    """What stands at one place in a bank: a skill, or the reason why it is none."""

    place: str
    candidate: Candidate | None
    problem: str = ""


class Bank(NamedTuple):
    """`unknown` names the parts that may hold skills and were not read, and `beside` those that hold none."""

    path: Path
    format: str
    entries: list[BankEntry]
    unknown: list[str]
    beside: list[str]
    options: ImportOptions = ImportOptions()

    def with_options(self, **options: bool) -> "Bank":
        return self._replace(options=self.options.model_copy(update=options))

    @property
    def candidates(self) -> list[Candidate]:
        return [each.candidate for each in self.entries if each.candidate]

    @property
    def losses(self) -> list[str]:
        return [f"{each.place}: {each.problem}" for each in self.entries if each.problem] + self.unknown

    def whole(self) -> list[Candidate]:
        """Its skills, for a caller that shows no account, and so must lose none."""
        if self.losses:
            raise LedgerError(f"{self.path}, {self.losses[0]}")
        return self.candidates


class ExportedSkill(NamedTuple):
    candidate: Candidate
    evidence: Json = {}


def entry(place: str, form: str, fields: Mapping[str, Any], note: Mapping[str, Any]) -> BankEntry:
    """`fields` has our names. All that is not part of a skill joins the note, as does the bank's id."""
    rest = {key: value for key, value in fields.items() if not _is_blank(value)}
    text = {key: rest.pop(key) for key in SkillText.model_fields if key in rest}
    if "when_to_apply" not in text:
        text["when_to_apply"] = shortened(str(text.get("principle")).strip(), _STAND_IN_LENGTH)
    placing: dict[str, object] = {key: rest.pop(key) for key in ("level", "family", "key") if key in rest}
    if str(rest.get("applies")).strip().lower() in get_args(Applies):  # any other value is a note
        placing["applies"] = rest.pop("applies").strip().lower()
    try:
        given: dict[str, object] = {
            "level": "task",
            **placing,
            "text": validated(SkillText, text, place),
            "origin": Origin(f"a {form} bank"),
            "note": {**note, **rest, "format": form},
        }
        return BankEntry(place, validated(Candidate, given, place))
    except LedgerError as error:
        return BankEntry(place, None, str(error).removeprefix(f"{place}: "))


def lowered(data: dict[str, Any]) -> dict[str, Any]:
    return unique([(key.strip().lower(), value) for key, value in data.items()])


def shortened(text: str, length: int = 200) -> str:
    """Credentials go first: one that is cut in two may not be recognised."""
    return scrubbed(text)[:length]


def _is_blank(value: object) -> bool:
    return value is None or (isinstance(value, str) and not value.strip(" \t\r\n"))


def read_text(path: Path, limit: int) -> str:
    """Raises ValueError, with the cause."""
    return decoded(read_bytes(path, limit))


def read_bytes(path: Path, limit: int) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise ValueError(str(error.strerror).lower()) from None
    if len(content) > limit:
        raise ValueError(f"it is over the limit of {limit:,} bytes")
    return content


def decoded(content: bytes) -> str:
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text. Save it as UTF-8") from None
