"""How a revision differs from the version that it replaces."""

import codecs
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

from ledger.core.folders import MAIN_FILE, SkillFile, unpacked
from ledger.core.skills import SkillText
from ledger.state.history import contents, skill_texts
from ledger.state.library import Skill
from ledger.storage.store import Store
from replay.report.plain import visible

_CONTEXT = 2
"""Lines."""
_MOST_LINES, _MOST_WORDS, _MOST_CHARACTERS, _MOST_FILES = 3_000, 600, 20_000, 30
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_PARTS = {"title": "Title", "when_to_apply": "When to apply it", "principle": "Text"}


class Piece(NamedTuple):
    kind: Literal["same", "removed", "added", "gap"]
    text: str


@dataclass(frozen=True)
class Change:
    """`part` is a field of the text, or a file. `note` says what the pieces cannot."""

    part: str
    pieces: list[Piece]
    note: str = ""


def changes(store: Store, old: Skill, new: Skill) -> list[Change] | None:
    """None if either version was erased."""
    texts = skill_texts(store, [old.text, new.text])
    archives = contents(store, [old.files, new.files])
    if {old.text, new.text} - texts.keys() or {old.files, new.files} - {None, *archives}:
        return None
    before, after = (
        {file.path: file for file in unpacked(archives[each.files])} if each.files else {}
        for each in (old, new)
    )
    in_text = [*_in_text(texts[old.text], texts[new.text])]
    paths = [
        path
        for path in sorted(before.keys() | after.keys())
        if before.get(path) != after.get(path) and not (in_text and path.lower() == MAIN_FILE.lower())
    ]
    found = [*in_text, *(_in_file(path, before, after) for path in paths[:_MOST_FILES])]
    if len(paths) > _MOST_FILES:
        found.append(Change("Other files", [], f"{len(paths) - _MOST_FILES:,} more changed."))
    return found


def _in_text(old: SkillText, new: SkillText) -> Iterator[Change]:
    for field, part in _PARTS.items():
        if getattr(old, field) != getattr(new, field):
            yield change_in(part, getattr(old, field), getattr(new, field))


def _in_file(path: str, before: Mapping[str, SkillFile], after: Mapping[str, SkillFile]) -> Change:
    old, new, part = before.get(path), after.get(path), visible(path)
    if old and new and old.content == new.content:
        return Change(part, [], f"Its mode went from {old.mode:o} to {new.mode:o}.")
    texts = [each.text if each else "" for each in (old, new)]
    note = "A new file." if old is None else "The file is gone." if new is None else ""
    if any(b"\0" in each.content and not each.content.startswith(_UTF_16) for each in (old, new) if each):
        return Change(part, [], note or "A binary file changed.")
    return change_in(part, texts[0], texts[1], note)


def change_in(part: str, old: str, new: str, note: str = "") -> Change:
    before, after = (text.replace("\r\n", "\n").splitlines(keepends=True) for text in (old, new))
    if max(len(before), len(after)) > _MOST_LINES:
        return Change(part, [], f"{note} It is too long to compare.".lstrip())
    pieces, room = [], _MOST_CHARACTERS
    for kind, text in _by_line(before, after):
        pieces.append(Piece(kind, visible(text[:room])))
        if (room := room - len(text)) < 0:
            return Change(part, pieces, f"{note} The rest of the difference is left out.".lstrip())
    return Change(part, pieces, note if pieces else note or "Only its line endings or encoding changed.")


def _by_line(old: Sequence[str], new: Sequence[str]) -> Iterator[Piece]:
    shown = 0
    for hunk in SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT):
        if hunk[0][1] > shown:
            yield Piece("gap", "…\n")
        for tag, first, last, start, end in hunk:
            before, after, shown = "".join(old[first:last]), "".join(new[start:end]), last
            yield from [Piece("same", before)] if tag == "equal" else _by_word(before, after)
    if 0 < shown < len(old):
        yield Piece("gap", "…")


def _by_word(before: str, after: str) -> Iterator[Piece]:
    """Lines that have little in common are given whole, as scattered words would be harder to read."""
    old, new = (re.findall(r"\w+ ?|.", text, re.DOTALL) for text in (before, after))
    pairs = [(before, after)]
    if max(len(old), len(new)) <= _MOST_WORDS:
        matcher = SequenceMatcher(None, old, new, autojunk=False)
        if matcher.ratio() >= 0.5:
            pairs = [("".join(old[a:b]), "".join(new[c:d])) for _, a, b, c, d in matcher.get_opcodes()]
    for was, now in pairs:
        pieces = [Piece("same", was)] if was == now else [Piece("removed", was), Piece("added", now)]
        yield from (piece for piece in pieces if piece.text)
