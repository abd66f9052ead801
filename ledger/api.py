"""The Python API: what a training loop, ours or anyone's, calls."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from typing import NamedTuple, Self

from pydantic import JsonValue

from ledger.banks.accounts import Imported
from ledger.banks.entries import Bank
from ledger.banks.importing import Import, request_for
from ledger.banks.reading import read_bank
from ledger.common.locking import Lock, locked
from ledger.common.validation import validated
from ledger.core import events as ev
from ledger.core.candidates import Candidate, FailedReflection
from ledger.core.commands import Assign, Report
from ledger.core.episodes import Episode
from ledger.core.outcomes import outcome_or_cause
from ledger.core.settings import DEFAULT_EMBEDDER, Settings
from ledger.core.skills import SkillText, skill_section
from ledger.errors import LedgerError
from ledger.guards import BUILT_IN_ONLY, Guards
from ledger.guards.credentials import credentials_in
from ledger.retrieval.adviser import Adviser
from ledger.retrieval.embedding import CachedEmbedder, Embedder
from ledger.retrieval.view import LibraryView
from ledger.rules import DEFAULT_RULES, load_rules
from ledger.state.history import History
from ledger.storage.location import Location, Run
from ledger.storage.records import Commit
from ledger.writing.evaluations import Evaluations
from ledger.writing.live_episodes import LiveEpisodes
from ledger.writing.proposals import Prepared, prepare, sealed
from ledger.writing.transcripts import Turn, keep
from ledger.writing.views import Views
from ledger.writing.waiting_proposals import post_proposal, waiting_proposals
from ledger.writing.writer import Writer


class ProposalRefused(LedgerError):
    pass


class Checkpoint(NamedTuple):
    step: int
    name: str
    head: str


class Ledger:
    """Opens a run as its one writer, creating it if need be. Threads may share it.

    With no `embedder`, every skill of a small library applies to every task of its family. Threads call
    the embedder and the check function of `guards` side by side. Every injection follows from `seed`.
    `config` is the caller's own settings, which a run with episodes holds fixed like its rules.
    `notes` are recorded, and may change. `clock` gives seconds since 1970.
    """

    def __init__(
        self,
        run: Run,
        *,
        embedder: Embedder | str | None = DEFAULT_EMBEDDER,
        rules: str = DEFAULT_RULES,
        settings: Settings | None = None,
        seed: int = 0,
        guards: Guards = BUILT_IN_ONLY,
        config: Mapping[str, JsonValue] | None = None,
        notes: Mapping[str, JsonValue] | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        load_rules(rules)
        self._clock = clock
        model = (
            embedder if embedder is None or isinstance(embedder, CachedEmbedder) else CachedEmbedder(embedder)
        )
        self._embedder, settings = model, settings or Settings()
        start = {
            "rules": rules,
            "settings": settings.for_embedder(model.name) if model else settings,
            "seed": seed,
            "embedder": model.name if model else None,
            "config": dict(config or {}),
            "notes": dict(notes or {}),
        }
        self._writer = Writer(run, validated(ev.RunStarted, start, "Ledger"), model, guards)
        self._lock = Lock(self.location)
        self.evaluations = Evaluations(self._writer, self._lock)
        self._views = Views(self._writer, self._lock, model)
        self._episodes = LiveEpisodes(self._writer, self._lock, self._views)
        try:
            self._writer.take_inbox()
        except BaseException:
            self._writer.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Write the outcomes that are known, and let go of the run. It does nothing in a forked child."""
        if not self._lock.owner.is_here:
            return
        with self._lock, self._writer:
            if not self._writer.closed:
                self._episodes.write_outcomes()

    @property
    def embedder(self) -> CachedEmbedder:
        if self._embedder is None:
            raise LedgerError(f"{self.location} was opened with no embedder.")
        return self._embedder

    @property
    def location(self) -> Location:
        return self._writer.store.location

    @property
    @locked
    def id(self) -> str:
        """Tells this run from any other, wherever it is moved."""
        return History(self._writer.store).id

    @property
    def step(self) -> int:
        """The last closed step."""
        return self._writer.library.step

    @property
    def head(self) -> str:
        """The hash that vouches for everything written so far."""
        return self._writer.store.head.hash

    @property
    def view(self) -> LibraryView:
        """The library as the open step sees it."""
        return self.adviser.view

    @property
    def adviser(self) -> Adviser:
        return self._views.adviser

    def start_group(
        self,
        task: str,
        *,
        family: str | None = None,
        size: int = 8,
        task_id: str | None = None,
        policy: str | None = None,
    ) -> list[Episode]:
        """Episodes of one task, for one policy to play before the step closes. `policy` is its version.

        A task that only the environment can tell may be left empty, and is then recorded with the outcome.
        """
        return self.start_groups([task], families=[family], size=size, task_ids=[task_id], policy=policy)[0]

    def start_groups(
        self,
        tasks: Sequence[str],
        *,
        families: Sequence[str | None] | None = None,
        size: int = 8,
        task_ids: Sequence[str | None] | None = None,
        policy: str | None = None,
    ) -> list[list[Episode]]:
        """A group for each task. All begin in one write, or none does."""
        columns = [tasks, *([None] * len(tasks) if each is None else each for each in (families, task_ids))]
        if any(isinstance(each, str) or len(each) != len(tasks) for each in columns):
            raise LedgerError("start_groups takes a list of tasks, and lists of families and ids as long.")
        start = partial(Adviser.start_group, size=size, policy=policy)
        return self._episodes.start_groups(
            [
                partial(start, task=task, family=family, task_id=task_id)
                for task, family, task_id in zip(*columns, strict=True)
            ]
        )

    def start_episode(
        self,
        task: str,
        *,
        family: str | None = None,
        task_id: str | None = None,
        policy: str | None = None,
        id: str | None = None,
    ) -> Episode:
        """An ungrouped episode, whose outcome may come at any later step. The same `id` again picks it up."""
        return self._episodes.start_episode(
            lambda adviser, name: adviser.start_episode(
                name, task, family=family, task_id=task_id, policy=policy
            ),
            id,
        )

    def episode(self, id: str, *, step: int | None = None) -> Episode:
        """Pick up an episode that began earlier, with its skills. One of a group needs its `step` too."""
        nothing_new = validated(Assign, {"id": id, "step": step}, "episode")
        return self._episodes.batcher.run(partial(self._episodes.picking_up, nothing_new))

    def start_evaluation(
        self, task: str, mode: ev.Mode, *, family: str | None = None, task_id: str | None = None
    ) -> Episode:
        """An episode that is given every selected skill ("assisted") or none ("free"), and is no evidence."""
        return self.adviser.start_evaluation(task, mode, family=family, task_id=task_id)

    def prompt(self, episode: Episode, observation: str | None = None) -> str:
        """The episode's skills as prompt text: for its task and, given an observation, its next action."""

        def draw(adviser: Adviser, episodes: list[Episode]) -> list[SkillText]:
            _draw_for_tasks(adviser, episodes)
            return [] if observation is None else adviser.step_skills(episodes, [observation])[0]

        for_step, [for_task] = self._episodes.hand_out([episode], draw)
        return "\n\n".join(filter(None, [skill_section("task", for_task), skill_section("step", for_step)]))

    def task_skills(self, episodes: Sequence[Episode]) -> list[list[SkillText]]:
        """The task-level skills that each episode is given, for all of its turns."""
        return self._episodes.hand_out(episodes, _draw_for_tasks)[1]

    def step_skills(self, episodes: Sequence[Episode], observations: Sequence[str]) -> list[list[SkillText]]:
        """The step-level skills that each episode is given for its next action."""
        return self._episodes.hand_out(episodes, partial(Adviser.step_skills, observations=observations))[0]

    def chosen_skills(
        self, episodes: Sequence[Episode], choices: Sequence[Sequence[str]]
    ) -> list[list[SkillText]]:
        """For an agent that picks its own skills, by id: those of each choice that chance lets through.

        The agent reads its options from `view.texts`, and must not reach a withheld skill in another way.
        """
        return self._episodes.hand_out(episodes, partial(Adviser.chosen_skills, choices=choices))[0]

    @contextmanager
    def playing(self, episode: Episode) -> Iterator[Episode]:
        """Records the episode at the end: its outcome if it has one, or as unfinished if the block raises."""
        self._episodes.enter(episode)
        cause: ev.Cause | None = "raised"
        try:
            yield episode
            cause = None
        finally:
            self._episodes.leave(episode, cause)

    def record(self, episodes: Sequence[Episode]) -> None:
        """Write finished episodes. They are durable when this returns."""
        for episode in episodes:
            episode.require_outcome()
        self._episodes.record(episodes, "unreported")

    def abandon(self, episodes: Sequence[Episode]) -> None:
        """Write episodes that could not be played as unfinished. One that has an outcome keeps it."""
        self._episodes.record(episodes, "abandoned")

    def report(
        self,
        id: str,
        success: bool | None = None,
        reward: float | None = None,
        *,
        score: float | None = None,
        metrics: Mapping[str, float] | None = None,
        step: int | None = None,
    ) -> None:
        """Write an episode's outcome, or give it up with none. One of a group needs its `step` too."""
        outcome = outcome_or_cause(success, reward, score, metrics)
        command = validated(Report, {"id": id, "step": step, "outcome": outcome}, "report")
        self._episodes.batcher.run(partial(self._episodes.reporting, [command]))

    def record_transcripts(self, transcripts: Mapping[str, Sequence[Turn]]) -> None:
        """Keep what was said in episodes, by id. Those of a group are kept before their step closes."""
        self._episodes.batcher.run(partial(keep, transcripts=transcripts))

    @locked
    def awaited(self) -> list[str]:
        """The ungrouped episodes that have not reported, oldest first."""
        return self._writer.episodes.traffic.awaited()

    def record_evaluation(self, episodes: Sequence[Episode], split: str) -> None:
        """Write finished evaluation episodes, as results of the last closed step.

        An episode that has only a score counts as a success if that is 1.
        """
        with self._lock:
            results = [self._evaluation(episode) | {"split": split} for episode in episodes]
            self.evaluations.record(
                [validated(ev.EpisodeEvaluated, each, "record_evaluation") for each in results]
            )
        self.take_inbox()

    def take_inbox(self) -> None:
        """Let operators' waiting acts hold from now on, and reach `view`.

        Imports and erasures wait for the step's groups to end.
        """
        with self._lock:
            self._views.take_inbox()
            if not self._writer.inbox.has_requests():
                return
        self._views.embed_imports()
        with self._lock:
            self._views.take_inbox()

    @locked
    def record_cost(self, cost: ev.CostRecorded) -> None:
        """Add to what the last closed step cost."""
        self._writer.record(Commit(self.step, [cost]))

    def embed_ahead(self, candidates: Sequence[Candidate]) -> None:
        """Do the slow part of `close_step`. A thread may do this while a policy is updated."""
        self._prepared(candidates)

    def propose(self, candidate: Candidate) -> bool:
        """Keep a candidate, durably, for the next `close_step`. False if the library has its text already."""
        if credentials_in(candidate.origin.episodes):
            raise ProposalRefused("The proposal was refused, as an episode's id in it holds a credential.")
        [prepared] = self._prepared([candidate.model_copy(update={"id": None, "embedding": None})])
        if refused := prepared.screened.refused:
            raise ProposalRefused(f"The proposal was refused by the guard: {refused}.")
        is_new = candidate.text not in self.view.texts.values()
        with self._lock:
            for earlier in filter(None, (candidate.replaces, candidate.restores)):
                if not self._writer.library.level_of(earlier):
                    raise ProposalRefused(f"There is no skill {earlier!r} to replace.")
            if is_new:
                post_proposal(self._writer.store, prepared.screened.candidate)
        return is_new

    def close_step(
        self, candidates: Sequence[Candidate] = (), failures: Sequence[FailedReflection] = ()
    ) -> ev.StepClosed:
        """Track the episodes that count, let skills leave, and consider the candidates in order."""
        with self._lock:
            waiting = waiting_proposals(self._writer.store)
        proposed = dict(zip(waiting, self._prepared([*waiting.values()]), strict=True))
        prepared = self._prepared(candidates)
        with self._lock:
            now = validated(ev.ClockRead, {"time": self._clock()}, "The clock").time
            self._episodes.write_outcomes(closing_step=True)
            # One may have been erased meanwhile, and its number given to another request.
            commit, present = self._writer.draft(), waiting_proposals(self._writer.store) if waiting else {}
            commit.requests += (number for number, each in waiting.items() if present.get(number) == each)
            prepared[:0] = (proposed[number] for number in commit.requests)
            commit.events += (
                ev.ReflectionFailed(source=sealed(each.origin, commit), problem=commit.seal(each.problem))
                for each in failures
            )
            closed = self._writer.close_step(commit, prepared, now)
            self._views.expire()
            self._episodes.forget(but=self.awaited())
        self.take_inbox()
        return closed

    def import_skills(self, candidates: Sequence[Candidate], *, author: str, reason: str) -> None:
        """Add skills between steps. Duplicates are rejected, but there is no cap."""
        prepared = self._prepared(candidates)
        with self._lock:
            self._writer.require_no_groups("import skills")
            self._views.expire()
            self._writer.import_skills(prepared, author, reason)

    def import_bank(
        self,
        path: str | PathLike[str] | Bank,
        *,
        author: str | None = None,
        reason: str | None = None,
        revises: Mapping[str, str] | None = None,
        allow: Collection[str] = (),
        trial: bool = False,
    ) -> Imported:
        """Add what is new in a JSON bank or a folder of skills, and account for every entry."""
        bank = (path if isinstance(path, Bank) else read_bank(path)).with_options(trial=trial)
        request = request_for(bank, author, reason, revises, allow)
        while True:
            self.take_inbox()
            with self._lock:
                self._writer.require_no_groups("import skills")
                planned = Import(bank, request, self._writer)
            planned.embed()
            with self._lock:
                if planned.is_current:
                    self._writer.require_no_groups("import skills")
                    self._views.expire()
                    return planned.write()

    @locked
    def record_checkpoint(self, name: str) -> None:
        """Tie the caller's saved state to the last closed step and the present head.

        Its usual place is `location.checkpoint_folder(id)`. For an exact resume, `save` the `embedder` there
        as `EMBEDDINGS_FILE`, which is where a redaction looks for it, and `load` it again.
        """
        self._writer.record_checkpoint(name)

    @locked
    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first, without those of steps that were set aside."""
        saved = History(self._writer.store).all_of(ev.CheckpointSaved)
        return [Checkpoint(step, event.name, event.head) for step, event in saved]

    @locked
    def rewind(self, step: int, reason: str) -> None:
        """Set aside all that came after `step`. Nothing is deleted, and operators' acts survive."""
        self._views.forget()
        self._writer.set_aside_after(step, reason)
        self._episodes.forget()

    def _prepared(self, candidates: Sequence[Candidate]) -> list[Prepared]:
        if not (candidates := list(candidates)):
            return []
        with self._lock:
            guards = self._writer.guards()
        return prepare(candidates, self._writer.skill_cache, guards)

    def _evaluation(self, episode: Episode) -> dict[str, object]:
        episode.require_step(self.step + 1)
        if not episode.evaluation:
            raise LedgerError("Only evaluations go to record_evaluation(). Other episodes go to record().")
        outcome = episode.require_outcome()
        return {
            "step": self.step,
            "mode": episode.evaluation,
            "task_id": episode.task_id,
            "family": episode.family,
            "success": outcome.score == 1 if outcome.success is None else outcome.success,
            "score": outcome.score,
            "skills": episode.injected,
            "turns": outcome.turns,
        }


def _draw_for_tasks(adviser: Adviser, episodes: list[Episode]) -> None:
    adviser.task_skills([each for each in episodes if each.task_skills is None])
