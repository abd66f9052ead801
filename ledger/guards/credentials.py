"""Finding credentials in text, and taking them out. Nothing here uses the network."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

from ledger.errors import LedgerError
from ledger.guards.placeholders import is_placeholder

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

HIDDEN = "[credential]"

_T = TypeVar("_T")
# The detector's rules expect source code, where a key stands between quotes or spaces.
_JSON_ESCAPE = re.compile(rb'(?<!\\)\\++(?:[nrt]|u[0-9a-fA-F]{4}|(?="))')
_PROSE_MARK = re.compile(rb"[,()<>\[\]{}*&|\x80-\xff]|[.:!?](?![\w/])")
_CONTEXT = 8_000
"""Enough for the rest of a token of which a rule found only the start."""
_SECRET_HALVES = ("-secret", "-secret-access-key", "-passphrase", "-security-token")
"""The detector does not report the parts of a pair by themselves, as most are public ids."""


@cache
def _scanner() -> "Scanner":
    """The compiled rules are kept in the user's cache folder, or in KF_RULE_CACHE_DIR."""
    from kingfisher_sdk import Rules, Scanner

    return Scanner(Rules([Path(__file__).with_suffix(".yml")]))


def credentials_in(value: object, *, spare_placeholders: bool = False) -> set[str]:
    """The credentials in a text, or anywhere in nested lists and dicts of texts.

    Only skills are spared their placeholders: in a transcript, even `admin123` may be a real password.
    """
    # The detector's offsets would shift if it took the text for UTF-16, or stripped a byte order mark.
    raw = " \n".join(["", *_texts(value), ""]).encode(errors="replace")
    plain = raw.replace(b"\0", b" ")
    unescaped = _JSON_ESCAPE.sub(_blank, plain)
    spans = (
        slice(finding.location["start_offset"], finding.location["end_offset"])
        for reading in {plain, unescaped, _PROSE_MARK.sub(_blank, unescaped)}
        for finding in _scanner().scan(reading)
        if finding.confidence != "low" and (finding.visible or finding.rule_id.endswith(_SECRET_HALVES))
    )
    if spare_placeholders:
        spans = (
            at for at in spans if not is_placeholder(_text(raw[at]), _text(raw[at.stop : at.stop + _CONTEXT]))
        )
    return {found for span in spans if (found := _text(raw[span])) not in HIDDEN}


def without(credentials: Collection[str], value: _T) -> _T:
    """`value` with each of the credentials hidden, wherever it stands."""
    if not credentials:
        return value
    longest_first = sorted(credentials, key=lambda each: (-len(each), each))
    return cast(_T, _hidden(re.compile("|".join(map(re.escape, longest_first))), value))


def scrubbed(value: _T) -> _T:
    """A credential that one part of `value` gives away is hidden in all of it."""
    return without(credentials_in(value), value)


def require_no_credential(where: str, *names: str | None) -> None:
    if credentials_in(names):
        raise LedgerError(
            f"{where}: an id or a name holds a credential. Those can never be erased: use another."
        )


def _text(raw: bytes) -> str:
    return raw.decode(errors="ignore")


def _blank(match: re.Match[bytes]) -> bytes:
    return b" " * len(match[0])


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for key, each in value.items():
            yield from [f"{key}: {each}"] if isinstance(each, str) else _texts([key, each])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)


def _hidden(pattern: re.Pattern[str], value: object) -> object:
    if isinstance(value, str):
        return pattern.sub(HIDDEN, value)
    if isinstance(value, dict):
        return {_hidden(pattern, key): _hidden(pattern, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_hidden(pattern, each) for each in value)
    return value
