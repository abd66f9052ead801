"""The `Episode`s that callers hold, as commands to the writer. No lock is held while skills are selected."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TypeVar

from ledger.common.batching import Batcher, unwrapped
from ledger.common.locking import Lock
from ledger.common.validation import validated
from ledger.core import events as ev
from ledger.core.commands import Assign, Begin, Command, Report
from ledger.core.episodes import Episode
from ledger.core.skills import SkillText
from ledger.errors import Halted, LedgerError
from ledger.retrieval.adviser import Adviser
from ledger.state.episodes import EpisodeState, Key, unknown
from ledger.state.history import skill_texts
from ledger.writing.batch import Batch
from ledger.writing.views import Views
from ledger.writing.writer import Writer

_OWN_ID = re.compile(r"[eg]\d+\.\d+")
_T = TypeVar("_T")
Job = Callable[[Batch], _T]
Operation = Callable[[Adviser], Job[_T | None]]
"""It prepares a job with no lock held, and is run again if the view has changed or the job gives None."""
TaskSkills = dict[str, SkillText]


class LiveEpisodes:
    """It remembers those that it gave out, so that a closing step can write their outcomes."""

    def __init__(self, writer: Writer, lock: Lock, views: Views) -> None:
        self._writer, self._views = writer, views
        self.batcher = Batcher(lock, self._batch)
        self._live: dict[Key, Episode] = {}
        self._in_play: set[str] = set()

    def start_groups(self, starts: Sequence[Callable[[Adviser, str], list[Episode]]]) -> list[list[Episode]]:
        def job(batch: Batch, adviser: Adviser) -> list[list[Episode]]:
            taken = self._writer.episodes.groups | batch.groups
            names = (f"g{n}" for n in count(len(taken)) if f"g{n}" not in taken)
            groups = [start(adviser, next(names)) for start in starts]
            batch.handle(_begin(each) for group in groups for each in group)
            self._live.update((_key(each), each) for group in groups for each in group)
            return groups

        return self.run(lambda adviser: lambda batch: job(batch, adviser))

    def start_episode(self, start: Callable[[Adviser, str], Episode], name: str | None) -> Episode:
        def job(batch: Batch, adviser: Adviser) -> Episode:
            # Positions only grow, so no restart or rewind gives an id out again.
            own = f"e{self._writer.store.head.position}.{len(batch.commit.events)}"
            episode = start(adviser, own if name is None else name)
            if name is not None:
                _require_free_id(episode, batch.find(_key(episode)))
            [state] = batch.handle([_begin(episode)])
            return self._held(_resumed(episode, state), state)

        return self.run(lambda adviser: lambda batch: job(batch, adviser))

    def picking_up(self, nothing_new: Assign, batch: Batch) -> Episode:
        [state] = batch.handle([nothing_new])
        return self._held(as_recorded(state, batch), state)

    def hand_out(
        self, episodes: Sequence[Episode], draw: Callable[[Adviser, list[Episode]], _T]
    ) -> tuple[_T, list[list[SkillText]]]:
        drawn, for_tasks = self.run(self.handing_out(episodes, draw))
        return drawn, [list(each.values()) for each in for_tasks]

    def handing_out(
        self, episodes: Sequence[Episode], draw: Callable[[Adviser, list[Episode]], _T]
    ) -> Operation[tuple[_T, list[TaskSkills]]]:
        """It gives what `draw` gave, once those assignments are durable, and each episode's task skills.

        An episode that is new to the ledger begins in the same commit.
        """

        def operation(adviser: Adviser) -> Job[tuple[_T, list[TaskSkills]] | None]:
            drafts = [replace(each, assignments=dict(each.assignments)) for each in episodes]
            drawn = draw(adviser, drafts)

            def job(batch: Batch) -> tuple[_T, list[TaskSkills]] | None:
                if not self._assign(batch, episodes, drafts):
                    return None
                return drawn, [self._task_skills(each, adviser) for each in episodes]

            return job

        return operation

    def run(self, operation: Operation[_T]) -> _T:
        return unwrapped(*self.run_all([operation]))

    def run_all(
        self, operations: Sequence[Operation[_T]], expected: Sequence[str] = ()
    ) -> list[_T | Exception]:
        """They share a commit, and each succeeds or fails alone. The `expected` ids are looked up at once."""
        results: dict[int, _T | Exception] = {}
        while len(results) < len(operations):
            adviser = self._views.adviser
            jobs: dict[int, Job[_T | None]] = {}
            for place, operation in enumerate(operations):
                try:
                    if place not in results:
                        jobs[place] = partial(self._if_current, adviser, operation(adviser))
                except Exception as error:
                    results[place] = error
            _, *given = self.batcher.run_all([lambda batch: batch.look_ahead(expected), *jobs.values()])
            done = zip(jobs, given, strict=True)
            results |= {place: result for place, result in done if result is not None}
        return [results[place] for place in range(len(operations))]

    def enter(self, episode: Episode) -> None:
        _require_evidence(episode)
        if not episode.is_ungrouped:
            episode.require_step(self._writer.episodes.step)
            self._in_play.add(episode.id)

    def leave(self, episode: Episode, cause: ev.Cause | None) -> None:
        try:
            # A closed ledger is not written to, so as not to hide the error that closed it.
            if (episode.outcome or cause) and not (cause and self._writer.closed):
                self.record([episode], cause or "unreported")
        finally:
            self._in_play.discard(episode.id)

    def record(self, episodes: Sequence[Episode], cause: ev.Cause) -> None:
        """`cause` is for those that have no outcome."""
        self.batcher.run(lambda batch: self._record(batch, episodes, cause))

    def reporting(self, commands: Sequence[Command], batch: Batch) -> EpisodeState:
        """The commands are of one episode."""
        *_, state = batch.handle(commands)
        if state.report:
            self._live.pop((commands[0].id, commands[0].step), None)
        return state

    def write_outcomes(self, *, closing_step: bool = False) -> None:
        """Record the episodes that were finished and not yet recorded. The lock must be held."""
        if closing_step and (playing := self._in_play.copy()):
            raise LedgerError(
                f"Episode {min(playing)} is being played. A step closes after its groups have ended."
            )
        with self._writer.batch() as batch:
            problems = [*self._write_each(batch)]
        if problems:
            raise problems[0]

    def forget(self, but: Iterable[str] = ()) -> None:
        """Let go of all but these ungrouped episodes."""
        self._live = {key: self._live[key] for name in but if (key := (name, None)) in self._live}

    def _write_each(self, batch: Batch) -> Iterator[LedgerError]:
        """One that is refused holds up no other, and is not tried again."""
        for key, episode in list(self._live.items()):
            try:
                if episode.outcome:
                    self._record(batch, [episode], "unreported")
                elif not episode.is_ungrouped and not self._state(batch, episode).is_over:
                    batch.handle([_assign(episode, episode.assignments.values())])
            except LedgerError as error:
                del self._live[key]
                yield error

    @contextmanager
    def _batch(self) -> Iterator[Batch]:
        """An act holds for every request that comes after it, so the inbox is read first."""
        try:
            self._views.take_inbox()
        except LedgerError as error:
            if self._writer.closed:
                raise
            raise Halted(str(error)) from None  # as none of the batch's calls is at fault
        with self._writer.batch() as batch:
            yield batch

    def _if_current(self, adviser: Adviser, job: Job[_T | None], batch: Batch) -> _T | None:
        return job(batch) if self._views.is_current(adviser) else None

    def _held(self, episode: Episode, state: EpisodeState) -> Episode:
        held = self._live.get(_key(episode))
        if not state.is_over and not (held and held.outcome):
            self._live[_key(episode)] = episode
        return episode

    def _assign(self, batch: Batch, episodes: Sequence[Episode], drafts: Sequence[Episode]) -> bool:
        """False if another holder of an episode drew before, so that it must be drawn again from there."""
        pairs, commands = list(zip(episodes, drafts, strict=True)), []
        for episode, draft in pairs:
            if episode.evaluation:
                episode.require_step(batch.commit.step)
                continue
            if (state := batch.find(_key(episode))) and _catch_up(episode, state):
                return False
            _require_free_id(episode, state)
            new = (each for name, each in draft.assignments.items() if name not in episode.assignments)
            commands += [*self._begin_if_new(episode), _assign(draft, new)]
        batch.handle(commands)
        for episode, draft in pairs:
            episode.assignments.update(draft.assignments)
            episode.turn, episode.task_skills = draft.turn, draft.task_skills
        return True

    def _task_skills(self, episode: Episode, adviser: Adviser) -> TaskSkills:
        """An episode keeps a skill that has left since, but not one that an operator holds back."""
        library, texts = self._writer.library, {}
        for name in episode.task_skills or ():
            if not episode.assignments[name].injected or name in library.quarantined:
                continue
            if text := adviser.view.texts.get(name):
                texts[name] = text
            elif name in library.departed:
                stored = skill_texts(self._writer.store, [library.departed[name].text])
                texts.update((name, text) for text in stored.values())
        return texts

    def _record(self, batch: Batch, episodes: Sequence[Episode], cause: ev.Cause) -> None:
        commands: list[Command] = []
        for episode in episodes:
            _require_evidence(episode)
            if not episode.is_ungrouped:
                commands += [*self._begin_if_new(episode), _assign(episode, episode.assignments.values())]
            elif episode.assignments.keys() - {
                each.skill for each in self._state(batch, episode).assignments
            }:
                raise LedgerError(
                    f"Episode {episode.id} is ungrouped, so its skills must come from the Ledger."
                )
            name, step = _key(episode)
            commands.append(
                Report(id=name, step=step, outcome=episode.outcome or cause, task=episode.task or None)
            )
        batch.handle(commands)
        for episode in episodes:
            self._live.pop(_key(episode), None)

    def _begin_if_new(self, episode: Episode) -> list[Command]:
        """An `Adviser` starts episodes by itself."""
        return [] if self._live.get(_key(episode)) is episode else [_begin(episode)]

    def _state(self, batch: Batch, episode: Episode) -> EpisodeState:
        if (state := batch.find(_key(episode))) is None:
            raise unknown(_key(episode))
        return state


def as_recorded(state: EpisodeState, batch: Batch) -> Episode:
    begun, task = state.begun, (batch.task(state) or b"").decode()
    known = begun.family, begun.reserved, begun.task_id, begun.size if begun.group else 1
    episode = Episode(begun.episode, state.step, begun.group or begun.episode, task, *known)
    episode.policy, episode.named_group = begun.policy, begun.named_group
    return _resumed(episode, state)


def _resumed(episode: Episode, state: EpisodeState) -> Episode:
    _catch_up(episode, state)
    episode.step, episode.turn = state.step, max((each.turn for each in state.assignments), default=0)
    return episode


def _key(episode: Episode) -> Key:
    return episode.id, None if episode.is_ungrouped else episode.step


def _begin(episode: Episode) -> Begin:
    names = ["id", "family", "task_id", "policy", "named_group", "needs_receipt", "trace_id"]
    if not episode.is_ungrouped:
        names += ["step", "group", "size", "reserved"]
    fields = {name: getattr(episode, name) for name in names} | {"task": episode.task or None}
    return validated(Begin, fields, f"Episode {episode.id}")


def _assign(episode: Episode, assignments: Iterable[ev.SkillAssigned]) -> Assign:
    name, step = _key(episode)
    return Assign(id=name, step=step, assignments=tuple(assignments), task_skills=episode.task_skills)


def _catch_up(episode: Episode, state: EpisodeState) -> bool:
    """Whether the record knew more than the episode did."""
    news = {each.skill: each for each in state.assignments if episode.assignments.get(each.skill) != each}
    episode.assignments.update(news)
    if state.task_skills not in (None, episode.task_skills):
        episode.task_skills = state.task_skills
        return True
    return bool(news)


def _require_free_id(episode: Episode, state: EpisodeState | None) -> None:
    if state is None and episode.is_ungrouped and _OWN_ID.fullmatch(episode.id):
        raise LedgerError(f"Ids like {episode.id!r} are kept for the episodes that the ledger names.")


def _require_evidence(episode: Episode) -> None:
    if episode.evaluation:
        raise LedgerError(
            "Episodes that are evidence go to record(), and evaluations to record_evaluation()."
        )
