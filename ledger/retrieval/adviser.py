"""All that sampling needs: a frozen library and its embedder. Any process can hold one."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, Field

from ledger.common.validation import validated
from ledger.core import events as ev
from ledger.core.episodes import Episode
from ledger.core.skills import Fits, Level, SkillText
from ledger.errors import LedgerError
from ledger.guards.credentials import require_no_credential
from ledger.retrieval.embedding import CachedEmbedder, Vectors, recorded_embedder
from ledger.retrieval.skill_cache import SkillCache
from ledger.retrieval.view import LibraryView
from ledger.rules.types import Selected
from ledger.state.history import History

MAX_GROUP_SIZE = 100_000
_REMEMBERED_QUESTIONS = 20_000


class _Search(NamedTuple):
    level: Level
    family: str | None
    for_use: bool


_Question = tuple[_Search, str]


class _Arguments(BaseModel):
    """Checked before an episode is played, not when its outcome is written."""

    task: str
    family: ev.Name | None
    task_id: ev.Label | None
    id: ev.Name | None = None
    policy: ev.Name | None = None
    size: int = Field(default=2, ge=2, le=MAX_GROUP_SIZE)
    mode: ev.Mode = "free"


def _checked(call: str, **given: object) -> _Arguments:
    start = validated(_Arguments, given, call)
    require_no_credential(call, start.id, start.family, start.task_id, start.policy)
    return start


@dataclass(frozen=True)
class Adviser:
    view: LibraryView
    embedder: CachedEmbedder | None
    _selections: dict[_Question, list[Selected]] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def after(cls, history: History, step: int) -> "Adviser":
        """The library of a run as it stood after a step, with that run's rules and embedder."""
        library = history.library(step)
        assert library.run is not None
        if embedder := recorded_embedder(library.run):
            settings = library.run.settings.for_embedder(embedder.name)
            library.run = library.run.model_copy(update={"settings": settings})
        return cls(LibraryView(library, SkillCache(history.store, embedder).in_play(library)), embedder)

    def start_group(
        self,
        group: str,
        task: str,
        *,
        family: str | None,
        size: int,
        task_id: str | None,
        policy: str | None = None,
    ) -> list[Episode]:
        start = _checked("start_group", task=task, family=family, task_id=task_id, size=size, policy=policy)
        step, family, size, policy = self.view.step, start.family, start.size, start.policy
        reserved = (self.view.rules.reserve(place, size) for place in range(size))
        return [
            Episode(f"{group}.{place}", step, group, task, family, each, task_id, size, policy=policy)
            for place, each in enumerate(reserved)
        ]

    def start_episode(
        self, name: str, task: str, *, family: str | None, task_id: str | None, policy: str | None
    ) -> Episode:
        start = _checked("start_episode", id=name, task=task, family=family, task_id=task_id, policy=policy)
        assert start.id is not None
        step, name = self.view.step, start.id
        return Episode(name, step, name, task, start.family, None, task_id, size=1, policy=start.policy)

    def start_evaluation(
        self, task: str, mode: ev.Mode, *, family: str | None, task_id: str | None
    ) -> Episode:
        start = _checked("start_evaluation", task=task, family=family, task_id=task_id, mode=mode)
        return Episode("evaluation", self.view.step, mode, task, start.family, None, task_id, evaluation=mode)

    def task_skills(
        self, episodes: Sequence[Episode], fits: Sequence[Fits | None] = ()
    ) -> list[list[SkillText]]:
        """With `fits`, one for each episode, a skill that its prompt has no room for is not selected."""
        return self._advise("task", episodes, [episode.task for episode in episodes], fits)

    def step_skills(
        self, episodes: Sequence[Episode], observations: Sequence[str], fits: Sequence[Fits | None] = ()
    ) -> list[list[SkillText]]:
        if len(episodes) != len(observations):
            raise LedgerError(f"There are {len(observations)} observations for {len(episodes)} episodes.")
        for episode in episodes:
            episode.turn += 1
        return self._advise(
            "step", episodes, [*map(step_query, (e.task for e in episodes), observations)], fits
        )

    def chosen_skills(
        self, episodes: Sequence[Episode], choices: Sequence[Sequence[str]]
    ) -> list[list[SkillText]]:
        require_choices(episodes, choices)
        offered = [self.view.on_offer(choice) for choice in choices]
        return [self.view.advise_on(*each) for each in zip(episodes, offered, strict=True)]

    def _advise(
        self, level: Level, episodes: Sequence[Episode], queries: list[str], fits: Sequence[Fits | None]
    ) -> list[list[SkillText]]:
        questions = [self._question(level, *each) for each in zip(episodes, queries, strict=True)]
        answers, given = self._select(filter(None, questions)), []
        for episode, question, has_room in zip(
            episodes, questions, fits or [None] * len(episodes), strict=True
        ):
            selection = answers.get(question, []) if question else []
            if has_room:
                selection = self.view.fitting(episode, level, selection, has_room)
            given.append(self.view.advise(episode, level, selection))
            if level == "task":
                episode.task_skills = self.view.assigned(episode, selection)
        return given

    def _question(self, level: Level, episode: Episode, query: str) -> _Question | None:
        """With no keys to search, every query has the same answer."""
        if episode.evaluation == "free":
            return None
        search = _Search(level, episode.family if level == "task" else None, bool(episode.evaluation))
        return search, query if self.view.searches(level, search.family) else ""

    def _select(self, questions: Iterable[_Question]) -> dict[_Question, list[Selected]]:
        """The library is frozen, so each question is answered once. Threads may ask side by side."""
        remembered = {each: self._selections.get(each) for each in questions}
        answers = {each: found for each, found in remembered.items() if found is not None}
        asked = [
            (search, query)
            for (search, query), found in remembered.items()
            if found is None and self.view.offers(search.level, search.family)
        ]
        vectors = self._embedded(asked)
        for search in dict.fromkeys(search for search, _ in asked):
            alike = [each for each in asked if each[0] == search]
            queries = np.array([vectors.get(each, ()) for each in alike])
            found = self.view.select(search.level, search.family, queries, for_use=search.for_use)
            answers.update(zip(alike, found, strict=True))
        if len(self._selections) > _REMEMBERED_QUESTIONS:
            self._selections.clear()
        self._selections.update(answers)
        return answers

    def _embedded(self, questions: Sequence[_Question]) -> dict[_Question, Vectors]:
        """Only those for which there are keys to search."""
        searching = [each for each in questions if self.view.searches(each[0].level, each[0].family)]
        vectors = self.embedder.embed([query for _, query in searching]) if self.embedder else []
        return dict(zip(searching, vectors, strict=True))


def require_choices(episodes: Sequence[Episode], choices: Sequence[Sequence[str]]) -> None:
    if len(episodes) != len(choices) or any(isinstance(choice, str) for choice in choices):
        raise LedgerError(f"Give a list of skill ids for each episode: {len(episodes)} lists in all.")


def step_query(task: str, observation: str) -> str:
    return f"{task}\n{observation}"
