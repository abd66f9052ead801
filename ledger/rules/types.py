"""What a rule set is made of. Every part is a pure function."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ledger.events import Arms, Condition, Draw, EpisodeFinished, Estimate, Fate, SkillAssigned, Statistics
from ledger.settings import Settings
from ledger.skills import LEVELS, Level


class Match(NamedTuple):
    """A skill that retrieval found, with the figures that reranking reads."""

    skill: str
    similarity: float
    utility: float
    exposure: int


class Selected(NamedTuple):
    skill: str
    similarity: float
    score: float


class Seat(NamedTuple):
    """All that an assignment may depend on, apart from the skill."""

    seed: int
    step: int
    episode: str
    reserved: Level | None


class Assignment(NamedTuple):
    injected: bool
    probability: float
    draw: Draw


class Trial(NamedTuple):
    assignment: SkillAssigned
    episode: EpisodeFinished


class Standing(NamedTuple):
    """What the exits may know about a skill."""

    skill: str
    level: Level
    age: int
    statistics: Statistics
    estimate: Estimate
    baseline: float


@dataclass(frozen=True)
class Scoring:
    tally: Callable[[Iterable[Trial]], tuple[Arms, ...]]
    discount: Callable[[Statistics, float], Statistics]
    update: Callable[[Statistics, Level, Sequence[Arms]], Statistics]
    estimate: Callable[[Statistics, Level], Estimate]


@dataclass(frozen=True)
class Exit:
    """A skill leaves when all the conditions hold. They are given its standing and its pool's size."""

    fate: Fate
    rule: str
    conditions: Callable[[Standing, int, Settings], Iterator[Condition]]
    levels: tuple[Level, ...] = LEVELS


@dataclass(frozen=True)
class Rules:
    """`exits` are tried in order before admission; `evictions` after it, from the lowest utility up."""

    settings: Settings
    select: Callable[[Sequence[Match], int, Settings], list[Selected]]
    reserve: Callable[[int], Level | None]
    assign: Callable[[Seat, str, Level, Settings], Assignment]
    scoring: Scoring
    maturity: Callable[[Standing, Settings], Iterator[Condition]]
    exits: tuple[Exit, ...]
    evictions: tuple[Exit, ...]

    def incubating(self, standing: Standing) -> bool:
        return not all(condition.holds for condition in self.maturity(standing, self.settings))
