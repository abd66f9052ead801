"""Ungrouped episodes, from their start until they count. docs/traffic.md gives the reasons.

A step's episodes count together, and steps count in order, so that quick outcomes do not count before slow
ones. Only a few stragglers, which are later than outcomes usually are, hold nothing up.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import takewhile
from typing import NamedTuple, get_args

from ledger.core import events as ev
from ledger.core.families import family_key
from ledger.rules.types import COHORT_PREFIX
from ledger.state.episodes import EpisodeState, evidence, updated
from ledger.state.history import History
from ledger.storage.records import Row, decode

COHORT_SIZE = 128
OWN_PER_STRAGGLER, LATER_PER_STRAGGLER = 20, 100
"""A step may count without one episode for so many of its own, and one for so many that began after it."""
_GROUP_PREFIX = "group:"
_SECONDS_PER_HOUR = 3600
_FOLLOWED = {each.kind for each in get_args(ev.LifecycleEvent | ev.ClockRead)}


class Closing(NamedTuple):
    """A step closes at `time`, under this version of the rules. Version 1 knew no stragglers."""

    step: int
    time: float | None
    patience_hours: float
    version: int


class _Counting(NamedTuple):
    """The steps that count at a closing, the stragglers that they leave, and the earlier ones that end."""

    ready: list[int]
    left_behind: dict[str, EpisodeState]
    ended: dict[str, EpisodeState]
    usual_delay: int


class Traffic:
    """Holds the episodes that do not count yet. Any other is read back from the ledger on demand."""

    def __init__(self, history: History) -> None:
        self._store = history.store
        self._waiting: dict[str, EpisodeState] = {}
        self._by_step: defaultdict[int, list[str]] = defaultdict(list)
        self._awaited: Counter[int] = Counter()
        self._delays: dict[str, int] = {}
        self._closed_at: dict[int, float] = {}
        self._stragglers: dict[str, EpisodeState] = {}
        self._late: dict[str, EpisodeState] = {}
        self._usual_delay, self._has_changed = 0, False
        self._load(history)

    def __bool__(self) -> bool:
        """Whether closing a step has anything to do here."""
        return bool(self._waiting or self._stragglers) or self._has_changed

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def held(self) -> int:
        """Those that wait for their step, and the stragglers."""
        return len(self._waiting) + len(self._stragglers)

    def awaited(self) -> list[str]:
        """The ids of the episodes that may still report in time, oldest first."""
        return [name for name, state in (self._stragglers | self._waiting).items() if state.report is None]

    def find(self, name: str, position: int | None = None) -> EpisodeState | None:
        """`position` is that of the ledger that has been followed so far, if that is not its head."""
        state = self._in_memory(name)
        if state or position == 0:
            return state
        until = self._store.head.position if position is None else position
        return self._read_back(self._store.rows(0, until, topic=ev.episode_topic(name)), position).get(name)

    def find_all(self, names: Collection[str]) -> dict[str, EpisodeState | None]:
        """Looks up some hundred episodes in one query."""
        found = {name: self._in_memory(name) for name in names}
        topics = [ev.episode_topic(name) for name, state in found.items() if state is None]
        return found | self._read_back(self._store.rows_of(topics) if topics else ())

    def accept(self, step: int, state: EpisodeState) -> None:
        """Take in an episode that a commit of the open `step` changed."""
        if (name := state.begun.episode) in self._waiting or state.step == step:
            self._keep(step, state)
        elif name in self._stragglers:
            self._stragglers[name] = state
        elif state.is_finished:
            self._late[name] = state
        self._has_changed = True

    def due(self, closing: Closing) -> list[ev.Event]:
        """What closing a step adds to its facts."""
        ready, left_behind, ended, usual_delay = self._plan(closing)
        if not (ready or ended or self._has_changed):
            return []
        stragglers = [state for name, state in (self._stragglers | left_behind).items() if name not in ended]
        counted = ev.TrafficCounted(
            oldest=next((each for each in self._by_step if each > max(ready, default=0)), None),
            waiting=self.waiting - sum(len(self._by_step[each]) for each in ready),
            awaited=self._awaited.total() - sum(self._awaited[each] for each in ready),
            stragglers=len(stragglers),
            stragglers_from=stragglers[0].step if stragglers else None,
            usual_delay=usual_delay,
        )
        events: list[ev.Event] = [counted]
        family = family_key if closing.version > 1 else str
        for started in ready:
            states = (self._waiting[name] for name in self._by_step[started])
            for state, group in _placed(states, str(started), family):
                if (name := state.begun.episode) in left_behind:
                    events.append(_awaited(state))
                else:
                    events += _counted(state, group, self._delays.get(name, 0), closing, late=False)
        for state, cohort in _placed((ended | self._late).values(), f"late-{closing.step}", family):
            group = (state.begun.episode in ended and _held_group(state)) or cohort
            events += _counted(state, group, closing.step - state.step, closing, late=True)
        return events

    def close(self, closing: Closing) -> None:
        """Let go of what was `due`, now that it is written."""
        ready, left_behind, ended, self._usual_delay = self._plan(closing)
        if closing.time is not None and closing.step in self._by_step:
            self._closed_at[closing.step] = closing.time
        for started in ready:
            for name in self._by_step.pop(started):
                del self._waiting[name]
                self._delays.pop(name, None)
            del self._awaited[started]
        self._stragglers = {name: each for name, each in self._stragglers.items() if name not in ended}
        self._stragglers |= left_behind
        open_steps = {*self._by_step, *(state.step for state in self._stragglers.values())}
        self._closed_at = {step: time for step, time in self._closed_at.items() if step in open_steps}
        self._late, self._has_changed = {}, False

    def _in_memory(self, name: str) -> EpisodeState | None:
        return self._waiting.get(name) or self._stragglers.get(name) or self._late.get(name)

    def _read_back(self, rows: Iterable[Row], position: int | None = None) -> dict[str, EpisodeState]:
        states: dict[str, EpisodeState] = {}
        if entries := list(decode(rows)):
            history = History(self._store, position)
            for at, step, event in entries:
                assert isinstance(event, ev.LifecycleEvent)
                if history.counts(at, step):
                    states[event.episode] = updated(states.get(event.episode), step, event)
        return states

    def _plan(self, closing: Closing) -> _Counting:
        """Whether a step counts depends on no outcome of a later one, which keeps the tests valid."""
        ready, later = [], self.waiting
        delays: list[int] = []
        left_behind: dict[str, EpisodeState] = {}
        for started, names in self._by_step.items():
            later -= len(names)
            if self._awaited[started] and not self._is_overdue(started, closing):
                allowed = len(names) / OWN_PER_STRAGGLER + later / LATER_PER_STRAGGLER
                is_slow = closing.version > 1 and closing.step - started >= self._usual_delay
                if not is_slow or self._awaited[started] > allowed:
                    break
                left_behind |= _incomplete([self._waiting[name] for name in names])
            ready.append(started)
            delays += (self._delays[name] for name in names if name in self._delays)
        incomplete = _incomplete(list(self._stragglers.values()))
        complete = {name: state for name, state in self._stragglers.items() if name not in incomplete}
        overdue = dict(takewhile(lambda each: self._is_overdue(each[1].step, closing), incomplete.items()))
        slow = [closing.step - state.step for state in complete.values() if state.is_finished]
        usual = max([*slow, *(delays or [self._usual_delay])]) if closing.version > 1 else 0
        return _Counting(ready, left_behind, complete | overdue, usual)

    def _is_overdue(self, started: int, closing: Closing) -> bool:
        since = closing.time if started == closing.step else self._closed_at.get(started)
        if closing.time is None or since is None:
            return False
        return (closing.time - since) / _SECONDS_PER_HOUR >= closing.patience_hours

    def _keep(self, step: int, state: EpisodeState) -> None:
        old = self._waiting.get(name := state.begun.episode)
        if old is None:
            self._by_step[state.step].append(name)
        self._awaited[state.step] += (state.report is None) - (old is not None and old.report is None)
        self._waiting[name] = state
        if state.is_finished:
            self._delays.setdefault(name, step - state.step)

    def _load(self, history: History) -> None:
        counts, open_step = history.all_of(ev.TrafficCounted), history.last_step + 1
        last = counts[-1][1] if counts else ev.TrafficCounted(oldest=None, waiting=0, awaited=0)
        self._usual_delay = last.usual_delay
        if last.stragglers_from:
            self._load_stragglers(history, last.stragglers_from)
        after = history.end_of((last.oldest or open_step) - 1)
        for position, step, event in history.entries(after, kinds=_FOLLOWED):
            if isinstance(event, ev.ClockRead):
                if step in self._by_step:
                    self._closed_at[step] = event.time
            elif isinstance(event, ev.LifecycleEvent) and event.group is None:
                is_new, name = isinstance(event, ev.EpisodeBegun), event.episode
                if step == open_step:
                    self.accept(step, updated(self.find(name, 0 if is_new else position - 1), step, event))
                elif is_new or name in self._waiting:
                    self._keep(step, updated(self._waiting.get(name), step, event))

    def _load_stragglers(self, history: History, first_step: int) -> None:
        """As the last closing left them."""
        recorded = history.entries(history.end_of(first_step - 1), topic=ev.EpisodeAwaited.kind)
        names = [each.episode for _, _, each in recorded if isinstance(each, ev.EpisodeAwaited)]
        states = filter(None, (self.find(name, history.end_of(history.last_step)) for name in names))
        self._stragglers = _incomplete([state for state in states if state.step >= first_step])
        for step in {state.step for state in self._stragglers.values()}:
            for clock in history.facts_of(step, [ev.ClockRead.kind]):
                assert isinstance(clock, ev.ClockRead)
                self._closed_at[step] = clock.time


def _incomplete(states: Sequence[EpisodeState]) -> dict[str, EpisodeState]:
    """Those that have no report, and the rest of their named groups, each of which is one observation."""
    groups = {_held_group(state) for state in states if state.report is None} - {None}
    return {
        state.begun.episode: state
        for state in states
        if state.report is None or (groups and _held_group(state) in groups)
    }


def _held_group(state: EpisodeState) -> str | None:
    """What a named group is called if its step counts without it."""
    begun = state.begun
    if begun.named_group is None:
        return None
    key = f"{begun.named_group}\n{family_key(begun.family or '')}\n{begun.policy or ''}"
    return f"{_GROUP_PREFIX}{state.step}.{sha256(key.encode()).hexdigest()[:16]}"


def _placed(
    states: Iterable[EpisodeState], label: str, family: Callable[[str], str]
) -> Iterator[tuple[EpisodeState, str]]:
    """Each episode with its named group, or its cohort: up to `COHORT_SIZE` of one family and policy."""
    places: Counter[object] = Counter()
    groups: dict[tuple[object, int | str], str] = {}
    for state in states:
        kind = family(state.begun.family or ""), state.begun.policy
        if name := state.begun.named_group:
            yield state, groups.setdefault((kind, name), f"{_GROUP_PREFIX}{label}.{len(groups)}")
        else:
            place = kind, places[kind] // COHORT_SIZE
            yield state, groups.setdefault(place, f"{COHORT_PREFIX}{label}.{len(groups)}")
            places[kind] += 1


def _counted(
    state: EpisodeState, group: str, delay: int, closing: Closing, *, late: bool
) -> Iterator[ev.Event]:
    timing = {"delay": delay} if state.is_finished and closing.version > 1 else {}
    return evidence(state, group=group, started=state.step, late=late, **timing)


def _awaited(state: EpisodeState) -> ev.EpisodeAwaited:
    begun = state.begun
    return ev.EpisodeAwaited(
        episode=begun.episode,
        group=_held_group(state),
        started=state.step,
        assignments=state.assignments,
        family=begun.family,
        policy=begun.policy,
    )
