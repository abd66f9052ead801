"""The guards that every candidate passes, whichever way it comes in."""

import json
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import replace
from hashlib import sha256
from typing import NamedTuple

from ledger.common.loading import describe
from ledger.core import folders
from ledger.core.candidates import Candidate
from ledger.core.prompt_text import visible
from ledger.core.skills import SkillText
from ledger.guards import BUILT_IN_ONLY, Check, Guards, matcher
from ledger.guards.credentials import credentials_in, scrubbed, without

TEXT_LIMITS = {"title": 1_000, "principle": 100_000, "when_to_apply": 10_000}
KEY_LIMIT = NOTE_LIMIT = 100_000
ALLOWED_NOTE = "allowed findings"
"""The key in a note that only the guards write. It has the place of each finding, by its digest."""
_REASON_LIMIT, _MAX_FINDINGS = 1_000, 100


class Detection(NamedTuple):
    """`place` is a file or a field, and a line. `digest` names the value without showing it."""

    place: str
    digest: str


class Screened(NamedTuple):
    """`candidate` is fit to be stored. `refused` names the guard that it failed."""

    candidate: Candidate
    refused: str | None
    findings: tuple[Detection, ...] = ()

    def held_against(self, patterns: Collection[str]) -> "Screened":
        if self.refused or not matches(self.candidate, patterns):
            return self
        return _refusal(self.candidate, "deny pattern")


def screened(candidate: Candidate, guards: Guards = BUILT_IN_ONLY) -> Screened:
    clean, findings = _scrubbed(candidate)
    if findings:
        return _refusal(_clipped(clean), "credential")._replace(findings=findings)
    if (clipped := _clipped(clean)) != clean or _has_too_many_files(clean):
        return _refusal(clipped, "length")
    result = Screened(clean, None).held_against(guards.deny)
    if not result.refused and (check := guards.checker()) and (reason := _objection(check, clean)):
        note = clean.note | {"check": scrubbed(reason)[:_REASON_LIMIT]}
        return _refusal(clean.model_copy(update={"note": note}), "check")
    return result


def matches(candidate: Candidate, patterns: Collection[str]) -> bool:
    """Whether a deny pattern matches its text, its key or one of its files."""
    if not patterns:
        return False
    texts = [candidate.text.whole, candidate.key or "", *(each.text for each in _files(candidate))]
    return any(is_denied(text, patterns) for text in texts)


def is_denied(text: str, patterns: Collection[str]) -> bool:
    """A text is also tried as it reads: on one line, in plain letters, and without invisible characters."""
    if not patterns:
        return False
    plain = " ".join(unicodedata.normalize("NFKC", visible(text, but="")).split())
    return any(matcher(pattern)(reading) for pattern in patterns for reading in (text, plain))


def _refusal(candidate: Candidate, guard: str) -> Screened:
    """Its files are not kept, but their fingerprint is, so that it is known when it comes again."""
    return Screened(candidate.model_copy(update={"text": candidate.stored_text, "folder": None}), guard)


def _files(candidate: Candidate) -> tuple[folders.SkillFile, ...]:
    return candidate.folder.files if candidate.folder else ()


def _has_too_many_files(candidate: Candidate) -> bool:
    files = _files(candidate)
    return len(files) > folders.MAX_FILES or sum(len(each.content) for each in files) > folders.MAX_BYTES


def _scrubbed(candidate: Candidate) -> tuple[Candidate, tuple[Detection, ...]]:
    """The candidate without its credentials, and those of them that were in the skill and not allowed."""
    origin, note = candidate.origin, {k: value for k, value in candidate.note.items() if k != ALLOWED_NOTE}
    source = {"author": origin.author, "shown": origin.shown, "reply": origin.reply}
    names = {name: getattr(candidate, name) for name in ("key", "family", "id", "name")}
    text, files = candidate.text.model_dump(), {each.path: each.text for each in _files(candidate)}
    parts = [[text, [*names.values()], note, source, [*files]], *files.values()]
    found = {value for part in parts for value in credentials_in(part, spare_placeholders=True)}
    if not found:
        return candidate if note == candidate.note else candidate.model_copy(update={"note": note}), ()

    pieces = [*files.items(), *text.items(), *names.items(), *(("note", each) for each in _strings(note))]
    located = dict(_located(found, [*pieces, *(("file names", path) for path in files)]))
    # An id is in the events, which cannot be erased.
    unerasable = " ".join(names[name] or "" for name in ("family", "id", "name"))
    allowed = {
        value: each
        for value, each in located.items()
        if each.digest in candidate.allowed and value not in unerasable
    }
    found -= allowed.keys()
    hidden = {name: without(found, value) for name, value in names.items()}
    record = {ALLOWED_NOTE: {each.digest: each.place for each in allowed.values()}} if allowed else {}
    update = {
        **hidden,
        **{name: None for name in ("id", "name") if hidden[name] != names[name]},
        "note": without(found, note) | record,
        "text": type(candidate.text).model_construct(None, **without(found, text)),
        "origin": replace(origin, **without(found, source)),  # type: ignore[arg-type]
    }
    findings = tuple(each for value, each in located.items() if value not in allowed)
    return candidate.model_copy(update=update), findings


def _located(values: set[str], pieces: list[tuple[str, str | None]]) -> Iterator[tuple[str, Detection]]:
    """Each value at its first place. Beyond a limit they share one place, which cannot be allowed."""
    count = 0
    for value in sorted(values):
        if count == _MAX_FINDINGS:
            yield "", Detection("elsewhere", "")
            return
        if piece := next(((name, text) for name, text in pieces if text and value in text), None):
            name, text = piece
            line = text.count("\n", 0, text.index(value)) + 1
            count += 1
            yield value, Detection(f"{without(values, name)}:{line}", sha256(value.encode()).hexdigest()[:16])


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _strings(each)


def _clipped(candidate: Candidate) -> Candidate:
    text = {name: getattr(candidate.text, name)[:limit] for name, limit in TEXT_LIMITS.items()}
    note = candidate.note if len(json.dumps(candidate.note, ensure_ascii=False)) <= NOTE_LIMIT else {}
    key = candidate.key and candidate.key[:KEY_LIMIT]
    clipped = candidate.text.model_copy(update=dict(SkillText(**text)))
    return candidate.model_copy(update={"text": clipped, "key": key, "note": note})


def _objection(check: Check, candidate: Candidate) -> str | None:
    """A check that breaks lets nothing through."""
    try:
        answer: object = check(candidate)
    except Exception as error:
        return f"The check failed. {describe(error)}"
    if answer is None or isinstance(answer, str):
        return answer
    return f"The check returned a {type(answer).__name__}, where a reason or None is due."
