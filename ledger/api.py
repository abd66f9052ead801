"""The Python API: what a training loop, ours or anyone's, calls."""

from collections.abc import Mapping, Sequence
from itertools import count
from types import TracebackType
from typing import NamedTuple, Self

from pydantic import BaseModel, Field, JsonValue

from ledger import events as ev
from ledger.candidates import Candidate, FailedReflection
from ledger.embedding import CachedEmbedder, Embedder
from ledger.episodes import Episode
from ledger.errors import LedgerError
from ledger.history import History
from ledger.rules import DEFAULT_RULES
from ledger.settings import DEFAULT_EMBEDDER, Settings
from ledger.skills import Level, SkillText
from ledger.storage.location import Location, Run
from ledger.storage.records import Commit
from ledger.validation import validated
from ledger.view import LibraryView
from ledger.writer import Writer


class Checkpoint(NamedTuple):
    step: int
    name: str
    head: str


class _Start(BaseModel):
    """Checked before an episode is played, not when its outcome is written."""

    task: str
    family: ev.Name | None
    task_id: ev.Label | None
    size: int = Field(default=2, ge=2)
    mode: ev.Mode = "free"


class Ledger:
    """Opens a run as its one writer, creating it if need be.

    `config` is the caller's own settings, which a run with episodes holds fixed like its rules.
    `notes` are recorded, and may change.
    """

    def __init__(
        self,
        run: Run,
        *,
        embedder: Embedder | str = DEFAULT_EMBEDDER,
        rules: str = DEFAULT_RULES,
        settings: Settings | None = None,
        seed: int = 0,
        config: Mapping[str, JsonValue] | None = None,
        notes: Mapping[str, JsonValue] | None = None,
    ) -> None:
        self.embedder = CachedEmbedder(embedder)
        start = {
            "rules": rules,
            "settings": (settings or Settings()).for_embedder(self.embedder.name),
            "seed": seed,
            "embedder": self.embedder.name,
            "config": dict(config or {}),
            "notes": dict(notes or {}),
        }
        self._writer = Writer(run, validated(ev.RunStarted, start, "Ledger"), self.embedder)
        self._writer.take_inbox()
        self._view: LibraryView | None = None
        self._last_view: LibraryView | None = None
        self._groups = {episode.group for episode in self._writer.open_step.episodes}
        self._recorded = {episode.episode for episode in self._writer.open_step.episodes}
        self._awaited: set[str] = set()
        self._abandoned: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        self._writer.close()

    @property
    def location(self) -> Location:
        return self._writer.store.location

    @property
    def id(self) -> str:
        """Tells this run from any other, wherever it is moved."""
        return next(self._writer.store.links()).hash[:12]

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
        if self._view is None:
            self._writer.take_inbox()
            library = self._writer.library
            self._view = LibraryView(library, self._writer.catalogue.cards(library), self._last_view)
        return self._view

    def start_group(
        self, task: str, *, family: str | None = None, size: int = 8, task_id: str | None = None
    ) -> list[Episode]:
        """Episodes of one task, to be played by one policy."""
        given = {"task": task, "family": family, "task_id": task_id, "size": size}
        start = validated(_Start, given, "start_group")
        view = self.view
        group = next(f"g{number}" for number in count(len(self._groups)) if f"g{number}" not in self._groups)
        self._groups.add(group)
        episodes = [
            Episode(
                f"{group}.{place}", view.step, group, task, start.family, view.rules.reserve(place), task_id
            )
            for place in range(start.size)
        ]
        self._awaited.update(episode.id for episode in episodes)
        return episodes

    def start_evaluation(
        self, task: str, mode: ev.Mode, *, family: str | None = None, task_id: str | None = None
    ) -> Episode:
        """An episode that is given every selected skill ("assisted") or none ("free"), and is no evidence."""
        given = {"task": task, "family": family, "task_id": task_id, "mode": mode}
        start = validated(_Start, given, "start_evaluation")
        return Episode("evaluation", self.view.step, mode, task, start.family, None, task_id, evaluation=mode)

    def task_skills(self, episodes: Sequence[Episode]) -> list[list[SkillText]]:
        """The task-level skills that each episode is given, for all of its turns."""
        return self._advise("task", episodes, [episode.task for episode in episodes])

    def step_skills(self, episodes: Sequence[Episode], observations: Sequence[str]) -> list[list[SkillText]]:
        """The step-level skills that each episode is given for its next action."""
        if len(episodes) != len(observations):
            raise LedgerError(f"There are {len(observations)} observations for {len(episodes)} episodes.")
        queries = [f"{episode.task}\n{seen}" for episode, seen in zip(episodes, observations, strict=True)]
        for episode in episodes:
            episode.turn += 1
        return self._advise("step", episodes, queries)

    def record(self, episodes: Sequence[Episode]) -> None:
        """Write finished episodes. They are durable when this returns, and count once the step closes."""
        commit, ids = self._writer.draft(), set()
        for episode in episodes:
            outcome = self._outcome(episode, evaluation=False)
            if episode.id in ids or episode.id in self._recorded:
                raise LedgerError(f"Episode {episode.id} cannot be recorded twice.")
            ids.add(episode.id)
            commit.events += episode.assignments.values()
            commit.events.append(outcome.model_copy(update={"task": commit.seal(episode.task)}))
        if ids:
            self._writer.record(commit)
            self._recorded |= ids
            self._awaited -= ids
            self._groups.update(episode.group for episode in self._writer.open_step.episodes[-len(ids) :])

    def abandon(self, episodes: Sequence[Episode]) -> None:
        """Let the step close without these. Abandoning episodes for their outcome biases the comparisons."""
        self._abandoned.update(episode.id for episode in episodes if episode.step == self.step + 1)

    def record_evaluation(self, episodes: Sequence[Episode], split: str) -> None:
        """Write finished evaluation episodes, as results of the last closed step."""
        evaluated = [
            validated(ev.EpisodeEvaluated, self._evaluation(episode) | {"split": split}, "record_evaluation")
            for episode in episodes
        ]
        if evaluated:
            self._writer.record(Commit(self.step, [*evaluated]))
        if not self._groups:
            self._begin_step()  # so that an act posted meanwhile holds for the next step

    def is_evaluated(self, split: str) -> bool:
        """Whether the last closed step has results on this split."""
        history = History(self._writer.store)
        found = history.entries(history.end_of(self.step), topic=ev.EpisodeEvaluated.kind)
        return any(isinstance(event, ev.EpisodeEvaluated) and event.split == split for _, _, event in found)

    def close_step(
        self, candidates: Sequence[Candidate] = (), failures: Sequence[FailedReflection] = ()
    ) -> ev.StepClosed:
        """Track the recorded episodes, let skills leave, and consider the candidates in order."""
        if missing := self._awaited - self._abandoned:
            raise LedgerError(
                f"{len(missing)} episodes of this step, such as {min(missing)}, were started "
                "and not recorded. Give them to record(), or to abandon() if they could not be played."
            )
        commit = self._writer.draft()
        if self._awaited:
            commit.events.append(ev.EpisodesAbandoned(episodes=tuple(sorted(self._awaited))))
        commit.events += (
            ev.ReflectionFailed(source=failure.origin.sealed(commit), problem=commit.seal(failure.problem))
            for failure in failures
        )
        closed = self._writer.close_step(commit, list(candidates))
        self._begin_step()
        return closed

    def import_skills(self, candidates: Sequence[Candidate], *, author: str, reason: str) -> None:
        """Add skills between steps. Duplicates are rejected, but there is no cap."""
        if self._groups:
            raise LedgerError(f"Step {self.step + 1} is under way. Close it before you import skills.")
        self._writer.import_skills(list(candidates), author, reason)
        self._begin_step()

    def record_checkpoint(self, name: str) -> None:
        """Tie the caller's saved state to the last closed step and the present head."""
        self._writer.record_checkpoint(name)

    def checkpoints(self) -> list[Checkpoint]:
        """Oldest first, without those of steps that were set aside."""
        saved = History(self._writer.store).all_of(ev.CheckpointSaved)
        return [Checkpoint(step, event.name, event.head) for step, event in saved]

    def rewind(self, step: int, reason: str) -> None:
        """Set aside all that came after `step`. Nothing is deleted, and operators' acts survive."""
        self._writer.set_aside_after(step, reason)
        self._view = self._last_view = None
        self._begin_step()

    def _begin_step(self) -> None:
        self._last_view, self._view = self._view or self._last_view, None
        self._groups, self._recorded, self._awaited, self._abandoned = set(), set(), set(), set()

    def _require_open(self, episode: Episode) -> None:
        if episode.step != self.step + 1:
            raise LedgerError(
                f"Episode {episode.id} belongs to step {episode.step}, but {self.step + 1} is open."
            )

    def _outcome(self, episode: Episode, *, evaluation: bool) -> ev.EpisodeFinished:
        self._require_open(episode)
        if bool(episode.evaluation) != evaluation:
            raise LedgerError("Episodes of a group go to record(), and evaluations to record_evaluation().")
        if episode.outcome is None:
            raise LedgerError(f"Episode {episode.id} has no outcome yet: call its finish() first.")
        return episode.outcome

    def _evaluation(self, episode: Episode) -> dict[str, object]:
        outcome = self._outcome(episode, evaluation=True).model_dump(include={"task_id", "family", "success"})
        injected = [name for name, each in episode.assignments.items() if each.injected]
        return outcome | {"step": self.step, "mode": episode.evaluation, "skills": injected}

    def _advise(self, level: Level, episodes: Sequence[Episode], queries: list[str]) -> list[list[SkillText]]:
        for episode in episodes:
            self._require_open(episode)
        aided = (episode for episode in episodes if episode.evaluation != "free")
        if not any(self.view.offers(level, episode.family) for episode in aided):
            return [[] for _ in episodes]
        return self.view.advise(level, episodes, self.embedder.embed(queries))
