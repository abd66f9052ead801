"""The library frozen for one step's sampling. It pickles, and needs neither the writer nor a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ledger.catalogue import Card
from ledger.embedding import Vectors
from ledger.episodes import Episode
from ledger.events import SkillAssigned
from ledger.library import Library
from ledger.retrieval import Index
from ledger.rules.types import Assignment, Match, Seat, Selected
from ledger.skills import LEVELS, Level, SkillText

Shelf = tuple[Level, str | None]
"""A level, and the family that its skills are confined to, if any."""


class LibraryView:
    def __init__(
        self, library: Library, cards: Mapping[str, Card], previous: "LibraryView | None" = None
    ) -> None:
        assert library.run is not None
        self.step, self.seed, self.rules = library.step + 1, library.run.seed, library.rules
        self.texts: dict[str, SkillText] = {}
        self._figures: dict[str, tuple[float, int]] = {}
        self._pool_exposure = dict.fromkeys(LEVELS, 0)
        keys: defaultdict[Shelf, dict[str, Vectors]] = defaultdict(dict)
        for skill in library.members.values():
            self._pool_exposure[skill.level] += skill.statistics.exposure
            text, _, key = cards[skill.id]
            if text and key is not None and skill.id not in library.quarantined:
                utility = self.rules.scoring.estimate(skill.statistics, skill.level).utility
                self.texts[skill.id], self._figures[skill.id] = text, (utility, skill.statistics.exposure)
                keys[skill.level, skill.family][skill.id] = key
        old: dict[Shelf, Index] = previous._indexes if previous else {}
        self._indexes: dict[Shelf, Index] = {shelf: Index(keys[shelf], old.get(shelf)) for shelf in keys}

    def offers(self, level: Level, family: str | None) -> bool:
        """Whether there is any skill to search for an episode of this family."""
        return bool(self._searched(level, family))

    def select(self, level: Level, family: str | None, queries: Vectors) -> list[list[Selected]]:
        """Eq. 1 and 2, for each query."""
        settings = self.rules.settings
        matches: list[list[Match]] = [[] for _ in queries]
        for index in self._searched(level, family):
            for found, hits in zip(matches, index.search(queries, settings.candidates), strict=True):
                found += (Match(skill, cosine, *self._figures[skill]) for skill, cosine in hits)
        return [self.rules.select(found, self._pool_exposure[level], settings) for found in matches]

    def advise(
        self, level: Level, episodes: Sequence[Episode], queries: Sequence[Vectors]
    ) -> list[list[SkillText]]:
        """Select skills for each episode's query, assign those it has not met, and return the injected."""
        asked = [
            (episode.family if level == "task" else None, query.tobytes())
            for episode, query in zip(episodes, queries, strict=True)
        ]
        distinct: defaultdict[str | None, dict[bytes, Vectors]] = defaultdict(dict)
        for (family, key), query in zip(asked, queries, strict=True):
            distinct[family][key] = query
        answers = {
            (family, key): selected
            for family, by_key in distinct.items()
            for key, selected in zip(
                by_key, self.select(level, family, np.array([*by_key.values()])), strict=True
            )
        }
        return [
            [self.texts[each.skill] for each in answers[question] if self._assign(episode, level, each)]
            for episode, question in zip(episodes, asked, strict=True)
        ]

    def _assign(self, episode: Episode, level: Level, selected: Selected) -> bool:
        if selected.skill not in episode.assignments:
            seat = Seat(self.seed, self.step, episode.id, episode.reserved)
            injected, probability, draw = (
                Assignment(episode.evaluation == "assisted", float(episode.evaluation == "assisted"), "fixed")
                if episode.evaluation
                else self.rules.assign(seat, selected.skill, level, self.rules.settings)
            )
            episode.assignments[selected.skill] = SkillAssigned(
                episode=episode.id,
                skill=selected.skill,
                injected=injected,
                probability=probability,
                draw=draw,
                turn=episode.turn,
                similarity=round(selected.similarity, 4),
                score=round(selected.score, 4),
            )
        return episode.assignments[selected.skill].injected

    def _searched(self, level: Level, family: str | None) -> list[Index]:
        shelves = dict.fromkeys([(level, family), (level, None)])
        return [self._indexes[shelf] for shelf in shelves if shelf in self._indexes]
