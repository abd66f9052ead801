"""The record of candidates as proposals."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

from ledger.core import events as ev
from ledger.core.candidates import Candidate, Origin
from ledger.core.folders import packed
from ledger.errors import LedgerError
from ledger.guards import Guards
from ledger.guards.credentials import scrubbed
from ledger.guards.screening import Screened, screened
from ledger.retrieval.embedding import Vectors, unit
from ledger.retrieval.in_play import CachedSkill
from ledger.retrieval.skill_cache import STORED_FLOAT, SkillCache
from ledger.state.library import Library
from ledger.storage.records import Commit

_Proposal = TypeVar("_Proposal", Candidate, ev.SkillProposed)


class Prepared(NamedTuple):
    screened: Screened
    cached: CachedSkill


Incoming = Sequence[Candidate | Screened | Prepared]
"""Candidates, as far as their caller has taken them."""


def sealed(origin: Origin, commit: Commit) -> ev.Source:
    (author, episodes), texts = scrubbed(((origin.author, origin.episodes), (origin.shown, origin.reply)))
    shown, reply = (None if text is None else commit.seal(text) for text in texts)
    return ev.Source(author, episodes, shown, reply, origin.error_turn)


def prepare(incoming: Incoming, skill_cache: SkillCache, guards: Guards) -> list[Prepared]:
    """Screen and embed, which is slow and needs no lock. What a guard refuses is never embedded."""
    so_far = [_screened(each, guards) for each in incoming]
    passed = [each.candidate for each in so_far if isinstance(each, Screened) and not each.refused]
    embedded = iter(skill_cache.embedded([*map(_to_embed, passed)]))
    return [
        Prepared(each, CachedSkill(each.candidate.text, None, None) if each.refused else next(embedded))
        if isinstance(each, Screened)
        else each
        for each in so_far
    ]


def propose(
    incoming: Incoming, library: Library, skill_cache: SkillCache, commit: Commit, guards: Guards
) -> list[ev.SkillProposed]:
    """The candidates as proposals, with their texts sealed in `commit`. `nearest` is still to be measured.

    Every way in leads through here.
    """
    assert library.run is not None

    def seal(vector: Vectors | None) -> ev.Digest | None:
        return None if vector is None else commit.seal(vector.astype(STORED_FLOAT).tobytes())

    prepared = prepare(incoming, skill_cache, guards)
    names = _ids([each.screened.candidate for each in prepared], library)
    proposals = []
    for ((candidate, refused, _), cached), name in zip(prepared, names, strict=True):
        note = json.dumps(candidate.note, ensure_ascii=False).encode(errors="replace")
        if cached.vector is not None and cached.key is not None and len(cached.vector) != len(cached.key):
            raise LedgerError(
                f"The embedding of {name!r} has {len(cached.vector)} numbers, not {len(cached.key)}."
            )
        for earlier in filter(None, (candidate.replaces, candidate.restores)):
            if not library.level_of(earlier):
                raise LedgerError(f"There is no skill {earlier!r} for {name!r} to replace.")
        proposal = ev.SkillProposed(
            skill=name,
            level=candidate.level,
            family=candidate.family if candidate.level == "task" else None,
            text=commit.seal(candidate.stored_text.model_dump_json().encode()),
            source=sealed(candidate.origin, commit),
            embedder=library.run.embedder,
            vector=seal(cached.vector),
            key=candidate.key and commit.seal(candidate.key.encode(errors="replace")),
            key_vector=seal(cached.key),
            replaces=candidate.replaces,
            note=commit.seal(note) if candidate.note else None,
            refused=refused,
            applies=candidate.applies,
            files=commit.seal(packed(candidate.folder.files)) if candidate.folder else None,
            name=candidate.name,
            restores=candidate.restores,
            on_trial=candidate.on_trial,
        )
        skill_cache.remember(proposal, cached)
        proposals.append(proposal)
    return proposals


def without_lost_ancestors(proposal: _Proposal, library: Library) -> _Proposal:
    """A revision of a skill that was set aside is a new skill, as that id may be given to another text."""
    lost = [key for key in ("replaces", "restores") if not library.level_of(getattr(proposal, key) or "")]
    return proposal.model_copy(update=dict.fromkeys(lost))


def _screened(each: Candidate | Screened | Prepared, guards: Guards) -> Screened | Prepared:
    if isinstance(each, Candidate):
        return screened(each, guards)
    if isinstance(each, Screened):
        return each
    # A pattern may have been denied while it was embedded.
    again = each.screened.held_against(guards.deny)
    return each if again is each.screened else again


def _to_embed(candidate: Candidate) -> CachedSkill:
    vector = unit(candidate.embedding) if candidate.embedding else None
    return CachedSkill(candidate.stored_text, vector, None, candidate.key)


def _ids(candidates: Sequence[Candidate], library: Library) -> Iterator[str]:
    """The given ids, and for the rest the level's initial with a running number."""
    given: set[str] = set()
    for name in (candidate.id for candidate in candidates if candidate.id):
        if name in given or library.level_of(name):
            raise LedgerError(f"The skill id {name!r} is already taken.")
        given.add(name)
    numbers = count(library.proposals + 1)
    for candidate in candidates:
        fresh = (f"{candidate.level[0]}{number}" for number in numbers)
        yield candidate.id or next(name for name in fresh if name not in given and not library.level_of(name))
