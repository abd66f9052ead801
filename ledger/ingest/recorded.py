"""What a ledger already has of a log."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np

from ledger.core import events as ev
from ledger.core.families import family_key
from ledger.core.skills import parse_text
from ledger.ingest.parser import SkillLine
from ledger.retrieval.embedding import unit
from ledger.retrieval.skill_cache import STORED_FLOAT
from ledger.state.episodes import Ended, EpisodeState, Key, followed
from ledger.state.facts import Facts
from ledger.state.history import History, contents
from ledger.writing.writer import Writer

_RECENT_EVENTS = 100_000
_EPISODE_KINDS = [each.kind for each in (ev.SkillAssigned, ev.EpisodeFinished, ev.EpisodeUnfinished)]


class Recorded:
    """With no writer, the ledger is still to be made.

    `last_step` can still grow, and `closing` has the facts that it closed with. It `is_reopened` if an ingest
    was killed before it closed the step again.
    """

    def __init__(self, writer: Writer | None) -> None:
        self._history = history = History(writer.store) if writer else None
        self._traffic = writer.episodes.traffic if writer else None
        self._groups: tuple[int, dict[Key, EpisodeState]] = 0, {}
        self.proposals: dict[str, ev.SkillProposed] = {}
        self.last_step, self.closing, self.label = 0, Facts(), ""
        self.is_reopened = self.predates_scores = False
        if history:
            self.label = str(history.store.location)
            mark = next(reversed(history.set_aside.values()), None)
            self.is_reopened = bool(mark and mark.spans and mark.first_step > history.last_step)
            self.last_step = history.last_step + self.is_reopened
            self.closing = _last_closing(history, self.last_step)
            proposals = [*(each for _, each in history.proposals()), *self.closing.proposals]
            self.proposals = {each.skill: each for each in proposals}
            self.predates_scores = history.all_of(ev.RunStarted)[0][1].rules_version == 1

    def find(self, keys: Sequence[Key]) -> dict[Key, EpisodeState]:
        """Those of some hundred episodes that it has. Groups are quickest to ask for step by step."""
        if self._history is None or self._traffic is None:
            return {}
        history, ungrouped = (
            self._history,
            self._traffic.find_all([name for name, step in keys if step is None]),
        )
        found: dict[Key, EpisodeState] = {(name, None): state for name, state in ungrouped.items() if state}
        for step in sorted({step for _, step in keys if step and step <= self.last_step}):
            if step != self._groups[0]:
                self._groups = step, followed(lambda _: None, step, history.facts_of(step, _EPISODE_KINDS))
            found |= {key: self._groups[1][key] for key in keys if key in self._groups[1]}
        return found

    def episodes_of(self, step: int) -> list[str]:
        """The ids of those that began in a step."""
        kinds = [each.kind for each in (ev.EpisodeBegun, ev.EpisodeFinished, ev.EpisodeUnfinished)]
        facts = self._history.facts_of(step, kinds) if self._history else []
        return [
            each.episode
            for each in facts
            if isinstance(each, ev.EpisodeBegun) or (isinstance(each, Ended) and each.started is None)
        ]

    def recent_assignments(self) -> Iterator[list[ev.SkillAssigned]]:
        """Episode by episode. Files that are each too short to show a mismatch may show it together."""
        if history := self._history:
            found = history.entries(max(history.head.position - _RECENT_EVENTS, 0), kinds=_EPISODE_KINDS)
            for kind, events in groupby((entry.event for entry in found), type):
                if kind is ev.SkillAssigned:
                    yield [each for each in events if isinstance(each, ev.SkillAssigned)]

    def difference(self, skill: SkillLine) -> str | None:
        """How the ledger's skill of this id differs, as far as it has kept its text."""
        assert self._history is not None
        proposal, family = self.proposals[skill.id], skill.family if skill.level == "task" else None
        if (skill.level, family_key(family or "")) != (proposal.level, family_key(proposal.family or "")):
            return f"its skill {skill.id!r} is at {proposal.level} level, and of family {proposal.family!r}"
        stored = contents(self._history.store, [proposal.text, proposal.vector])
        if proposal.refused or proposal.text not in stored:
            return None
        if parse_text(stored[proposal.text]).whole != skill.text.whole:
            return f"its text of {skill.id!r} is different"
        if skill.embedding or not proposal.embedder:
            given = unit(skill.embedding) if skill.embedding else np.empty(0)
            kept = np.frombuffer(stored.get(proposal.vector or "", b""), STORED_FLOAT)
            if given.shape != kept.shape or not np.allclose(given, kept, atol=1e-6):
                return f"its embedding of {skill.id!r} is different"
        return None


def _last_closing(history: History, step: int) -> Facts:
    """The proposals and the time of the commit that last closed a step, whether or not it still counts."""
    closings = history.store.rows(0, history.head.position, topic=ev.StepClosed.kind)
    end = max((position for position, closed, *_ in closings if closed == step), default=0)
    start = history.store.link_at(end - 1).position
    found = history.recorded(start, end, kinds=[ev.SkillProposed.kind, ev.ClockRead.kind])
    return Facts().add(entry.event for entry in found)
