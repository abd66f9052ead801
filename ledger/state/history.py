"""A ledger as it stood at one position: which events count, and the library after any step."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, reduce
from itertools import accumulate, takewhile
from typing import NamedTuple, TypeVar, cast

from ledger.core import events as ev
from ledger.core.skills import SkillText, parse_text
from ledger.errors import Damaged, LedgerError
from ledger.state import snapshots
from ledger.state.library import EVOLVING_KINDS, Library, evolve
from ledger.storage.inbox import Request, waiting_redactions
from ledger.storage.records import Entry, decode
from ledger.storage.store import Store

_E = TypeVar("_E", bound=ev.Event)


class RecordedAct(NamedTuple):
    step: int
    event: ev.OperatorActed
    proposals: list[ev.SkillProposed]


class _SetAside(NamedTuple):
    first: int
    last: int
    first_step: int


def _united(marks: Iterable[ev.StepsSetAside]) -> list[_SetAside]:
    """The marks' spans, in order and apart. Only those of one step can overlap."""
    united: list[_SetAside] = []
    for span in sorted(_SetAside(*each, mark.first_step) for mark in marks for each in mark.spans):
        if united and span.first <= united[-1].last:
            united[-1] = united[-1]._replace(last=max(span.last, united[-1].last))
        else:
            united.append(span)
    return united


class History:
    def __init__(self, store: Store, position: int | None = None) -> None:
        self.store = store
        if position is not None and position > store.head.position:
            raise LedgerError(
                f"There is no event {position} in {store.location}: it has {store.head.position}."
            )
        self.head = store.head if position is None else store.link_at(position)
        marks = self.recorded(0, self.head.position, topic=ev.StepsSetAside.kind)
        self.set_aside = {at: event for at, _, event in marks if isinstance(event, ev.StepsSetAside)}
        self._marks = [at for at, mark in self.set_aside.items() if not mark.spans]
        self._spans = _united(self.set_aside.values())
        firsts = [self.set_aside[at].first_step for at in reversed(self._marks)]
        self._lowest_from_mark = [*accumulate(firsts, min)][::-1]

    @property
    def id(self) -> str:
        """Tells this run from any other, wherever it is moved."""
        if branches := self.branches():
            return self.store.link_at(branches[-1].position + 1).hash[:12]
        return next(self.store.links()).hash[:12]

    def branches(self) -> list[Entry]:
        """Where this run, and those that it descends from, left their parents."""
        return [*self.recorded(0, self.head.position, topic=ev.RunBranched.kind)]

    def counts(self, position: int, step: int) -> bool:
        """False for an event that was later set aside."""
        if before := bisect_right(self._spans, position, key=lambda span: span.first):
            span = self._spans[before - 1]
            if position <= span.last and step >= span.first_step:
                return False
        later = bisect_right(self._marks, position)
        return later == len(self._marks) or step < self._lowest_from_mark[later]

    def recorded(
        self, after: int, until: int, *, topic: str | None = None, kinds: Collection[str] | None = None
    ) -> Iterator[Entry]:
        """Events in a range of positions, whether or not they count."""
        return decode(self.store.rows(after, until, topic=topic, kinds=kinds))

    def entries(
        self,
        after: int = 0,
        until: int | None = None,
        *,
        topic: str | None = None,
        kinds: Collection[str] | None = None,
    ) -> Iterator[Entry]:
        """The events that count."""
        found = self.recorded(after, self.head.position if until is None else until, topic=topic, kinds=kinds)
        return (
            (entry for entry in found if self.counts(entry.position, entry.step)) if self.set_aside else found
        )

    def all_of(self, event_type: type[_E]) -> list[tuple[int, _E]]:
        """The steps and events of a kind that is indexed by its name, such as closings or checkpoints."""
        found = self.entries(topic=event_type.kind)
        return [(step, event) for _, step, event in found if isinstance(event, event_type)]

    def results(self) -> list[ev.EpisodeEvaluated | ev.EpisodeUnplayed]:
        """The episodes of every validation and evaluation, played or not."""
        played, unplayed = self.all_of(ev.EpisodeEvaluated), self.all_of(ev.EpisodeUnplayed)
        return [*(event for _, event in played), *(event for _, event in unplayed)]

    def proposals(self) -> list[tuple[int, ev.SkillProposed]]:
        """They are indexed by skill, so this scans the run."""
        found = self.entries(kinds=[ev.SkillProposed.kind])
        return [(step, event) for _, step, event in found if isinstance(event, ev.SkillProposed)]

    def acts(self) -> Iterator[RecordedAct]:
        """Operators' acts, each import with its proposals."""
        for position, step, event in self.entries(topic=ev.OperatorActed.kind):
            assert isinstance(event, ev.OperatorActed)
            following = self.recorded(position, self.head.position) if event.act == "import" else ()
            run = takewhile(lambda entry: isinstance(entry.event, ev.SkillProposed), following)
            yield RecordedAct(step, event, [cast(ev.SkillProposed, entry.event) for entry in run])

    @cached_property
    def _closings(self) -> list[tuple[int, int]]:
        rows = self.store.rows(0, self.head.position, topic=ev.StepClosed.kind)
        return [(step, at) for at, step, *_ in rows if self.counts(at, step)]

    @property
    def last_step(self) -> int:
        return self._closings[-1][0] if self._closings else 0

    def require_step(self, step: int) -> None:
        if not 0 <= step <= self.last_step:
            raise LedgerError(
                f"There is no step {step} in {self.store.location}: it has 0 to {self.last_step}."
            )

    def end_of(self, step: int) -> int:
        """The position of a step's closing event, or the head while the step is open."""
        if step <= 0:
            return 0
        index = bisect_left(self._closings, (step, 0))
        return self._closings[index][1] if index < len(self._closings) else self.head.position

    def facts_of(self, step: int, kinds: Collection[str] | None = None) -> list[ev.Event]:
        """A step's events up to its closing, or so far."""
        found = self.entries(self.end_of(step - 1), self.end_of(step), kinds=kinds)
        return [entry.event for entry in found if entry.step == step]

    def library(self, step: int | None = None) -> Library:
        """The library after a closed step, by default the last, with any acts before the next."""
        step = self.last_step if step is None else step
        self.require_step(step)
        library, position = self._snapshot(step)
        for entry in self.entries(position, self.end_of(step + 1), kinds=EVOLVING_KINDS):
            if entry.step <= step:
                try:
                    evolve(library, entry.event)
                except (KeyError, AssertionError):
                    raise Damaged(f"Event {entry.position} does not follow from those before it.") from None
        if library.run is None and self.head.position:
            raise Damaged(f"The first event of {self.store.location} is missing.")
        return library

    def _snapshot(self, step: int) -> tuple[Library, int]:
        for link in self.store.snapshot_links(self.end_of(step)):
            if self.counts(link.position, link.step) and (
                library := snapshots.load(self.store.snapshot(link))
            ):
                return library, link.position
        return Library(), 0


def contents(store: Store, digests: Iterable[ev.Digest | None]) -> dict[ev.Digest, bytes]:
    """The texts that have not been erased. For a reader, a redaction holds from the moment it is posted."""
    wanted = {digest for digest in digests if digest}
    # The inbox comes first: an entry leaves it in the same transaction that erases its texts.
    waiting = [*waiting_redactions(store)] if wanted and store.role == "reader" else []
    found = store.texts(wanted)
    for digest in wanted:
        if digest not in found or (found[digest].content is not None and not found[digest].intact):
            raise Damaged(f"The text {digest[:12]} in {store.location} is missing or was changed.")
    texts = {digest: text.content for digest, text in found.items() if text.content is not None}
    return reduce(_without_hidden, waiting, texts)


def _without_hidden(texts: dict[ev.Digest, bytes], redaction: Request) -> dict[ev.Digest, bytes]:
    hidden = redaction.hidden
    copies = redaction.copies(hidden.phrases)
    return {
        digest: raw
        for digest, raw in texts.items()
        if digest in hidden.spared
        or not (digest in hidden.erased or copies.are_in(raw.decode(errors="surrogateescape")))
    }


def skill_texts(store: Store, digests: Iterable[ev.Digest]) -> dict[ev.Digest, SkillText]:
    return {digest: parse_text(raw) for digest, raw in contents(store, digests).items()}
