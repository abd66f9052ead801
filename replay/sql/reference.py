"""The names of the views, and what they and their columns mean, from the comments on their definitions."""

import re
from typing import NamedTuple

from ledger.errors import suggestion
from replay.sql.engine import script

_SOURCE = script("views.sql") + script("transcripts.sql")


class ViewReference(NamedTuple):
    description: str
    meanings: dict[str, str]


def _parsed(comment: str) -> ViewReference:
    description, *entries = re.split(r"^--   (?=\w)", comment, flags=re.MULTILINE)
    meanings: dict[str, str] = {}
    for entry in entries:
        columns, _, meaning = _on_one_line(entry).partition(": ")
        meanings |= dict.fromkeys(columns.split(", "), meaning)
    return ViewReference(_on_one_line(description), meanings)


def _on_one_line(comment: str) -> str:
    return " ".join(word for word in comment.split() if word != "--")


VIEWS = {
    name: _parsed(comment) for comment, name in re.findall(r"((?:--.*\n)+)CREATE VIEW (\w+) AS", _SOURCE)
}
SHARED_MEANINGS = _parsed(re.findall(r"-- These columns .*\n(?:--.*\n)+", _SOURCE)[0]).meanings


def no_such_view(name: str) -> str:
    hint = suggestion(name, VIEWS) or f" There are: {', '.join(VIEWS)}."
    return f"There is no view {name!r}.{hint}"
