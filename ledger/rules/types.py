"""What a rule set is made of. Every part is a pure function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from ledger.core.events import (
    Arms,
    Condition,
    Draw,
    EpisodeFinished,
    Estimate,
    Fate,
    OwnRules,
    Part,
    SkillAssigned,
    Statistics,
)
from ledger.core.settings import Settings
from ledger.core.skills import LEVELS, Level, Reserved
from ledger.core.verdicts import NO_EVIDENCE, NO_VERDICT, Evidence, Verdict
from ledger.errors import LedgerError

COHORT_PREFIX = "cohort:"
"""Begins the name of a group in which each episode has a task of its own."""

Unaided = Mapping[str, Sequence[float]]
"""By group, the outcomes of the episodes that were reserved free of all skills."""


Tier = Literal["any", "new", "promising", "doubtful", "benched"]
"""Retrieval finds the nearest skills of each tier apart, so that none crowds out another."""


class Posterior(NamedTuple):
    """What selection makes of a skill: the mean and standard deviation of its effect, and its tier.

    A `proven` skill has the verdict that it helps. A `resting` one is benched, and this is not its step.
    """

    mean: float
    sd: float = 0.0
    tier: Tier = "any"
    proven: bool = False
    resting: bool = False


class Pool(NamedTuple):
    """The skills of one level, as selection finds them in a step."""

    exposure: int = 0
    size: int = 0
    step: int = 0


class Match(NamedTuple):
    """A skill that retrieval found, with the figures that reranking reads."""

    skill: str
    similarity: float
    posterior: Posterior
    exposure: int
    general: bool = False
    """It is a task-level skill of no family."""


class Selected(NamedTuple):
    skill: str
    similarity: float
    score: float
    share: float = 1.0
    """The usual chance of injection is multiplied by this."""
    proven: bool = False


class Unit(NamedTuple):
    """All that an assignment may depend on, apart from the skill."""

    seed: int
    step: int
    episode: str
    reserved: Reserved | None
    ungrouped: bool = False


class Assignment(NamedTuple):
    injected: bool
    probability: float
    draw: Draw


class AssignedEpisode(NamedTuple):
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
    step: int
    benched: bool = False
    evidence: Evidence = NO_EVIDENCE
    verdict: Verdict = NO_VERDICT


Selector = Callable[[Sequence[Match], Pool, Settings], list[Selected]]
Test = Callable[[Standing, Settings], Iterator[Condition]]
ExitTest = Callable[[Standing, int, Settings], Iterator[Condition]]


class Discount(Protocol):
    """Several steps' factors at once give the same bits as one after another, as `math.prod` does."""

    def __call__(self, statistics: Statistics, /, *factors: float) -> Statistics: ...


@dataclass(frozen=True)
class Scoring:
    """`shares` gives what each comparison counts for in the utility, from what discounting left of it."""

    tally: Callable[[Sequence[AssignedEpisode], Level, Unaided], tuple[Arms, ...]]
    discount: Discount
    update: Callable[[Statistics, Level, Sequence[Arms], Settings], Statistics]
    estimate: Callable[[Statistics, Level], Estimate]
    shares: Callable[[Sequence[tuple[float, Arms]]], list[float]]
    has_errors: bool = False


@dataclass(frozen=True)
class Admission:
    """`tests` gives the conditions that a candidate must meet, each under the name of the rule that rejects.

    It takes the number of skills admitted so far in the step, which is None in an import, and the similarity
    of the nearest skill that could block the candidate, which is None if there is none. With
    `tries_corrections`, a benched or banned skill blocks only its own text, and not its near-duplicates.
    """

    rule: str
    tests: Callable[[int | None, float | None, Settings], dict[str, Condition]]
    tries_corrections: bool = False


def at_any_time(standing: Standing, settings: Settings) -> bool:
    return True


@dataclass(frozen=True)
class Exit:
    """A skill leaves when all the conditions hold. They are given its standing and its pool's size.

    `within_reach` is false only if they cannot hold, now or later, before the skill is used again. The exit
    is then not tried on it until that use.
    """

    fate: Fate
    rule: str
    conditions: ExitTest
    levels: tuple[Level, ...] = LEVELS
    within_reach: Callable[[Standing, Settings], bool] = at_any_time

    def is_met(self, standing: Standing, pool_size: int, settings: Settings) -> bool:
        return standing.level in self.levels and all(
            condition.holds for condition in self.conditions(standing, pool_size, settings)
        )


@dataclass(frozen=True)
class Bench:
    """A skill is benched when all of `suspicion` holds, and reinstated when all of `relief` does.

    Only new evidence may bench a skill: a step does not try that on the skills that it did not use.
    """

    rule: str
    suspicion: Test
    relief: Test


def as_usual(match: Match, pool: Pool) -> Selected:
    return Selected(match.skill, 0.0, 0.0)


def only_as_usual(skill: str, benched: bool, verdict: Verdict) -> list[Selected]:
    return [Selected(skill, 0.0, 0.0)]


def not_loaded(name: str) -> LedgerError:
    return LedgerError(
        f"This needs the rule set {name!r}, and a ledger never runs code that it names. If you trust it, "
        f"give it as --rules {name}, as --set rules={name} for trainer, or to `load_rules` in Python."
    )


@dataclass(frozen=True)
class Rules:
    """A rule set. A user's own may replace the fields that `events.Part` names.

    `appraise` gives the figures by which `select` chooses an episode's skills, and `select_for_use` an
    evaluation's. `depth` is the number of nearest skills that they need, among general skills or others.
    `reserve` is given an episode's place in its group and the group's size, and `assign` makes each draw.

    When a step closes, `exits` are tried in order, and then `bench` and `admission`. `evictions` come last,
    from the lowest `worth` up. `measures` says whether a utility is that of one skill or of a bundle.
    """

    settings: Settings
    description: str
    measures: Literal["skill", "bundle"] | None
    appraise: Callable[[Standing, Settings], Posterior]
    select: Selector
    select_for_use: Selector
    depth: Callable[[bool, Settings], int]
    reserve: Callable[[int, int], Reserved | None]
    assign: Callable[[Unit, Selected, Level, Settings], Assignment]
    scoring: Scoring
    admission: Admission
    maturity: Test
    exits: tuple[Exit, ...]
    evictions: tuple[Exit, ...]
    worth: Callable[[Standing, int, Settings], float]
    allocate: Callable[[Match, Pool], Selected | None] = as_usual
    """Gives the share for a skill that an agent chose by itself, or None if it is not offered."""
    allocations: Callable[[str, bool, Verdict], Sequence[Selected]] = only_as_usual
    """All that selection may make of a skill, given whether it is benched. `verify` holds draws to these."""
    selects_all_that_always_apply: bool = False
    """Otherwise such a skill only skips the similarity test, and competes for the `selected` places."""
    limits_reflection_only: bool = False
    """The admission cap and the capacity leave out what an operator or an outside agent supplied."""
    bench: Bench | None = None
    guarantee: str | None = None
    carried_over: Callable[[Statistics, Level], Statistics] | None = None
    """Makes statistics of an earlier version of these rules into this version's."""
    stationary: bool = False
    """One agent, one set of skills and no discount, so each skill has one span and no verdict lapses."""
    version: int = 1
    own: OwnRules | None = None
    not_loaded: str | None = None
    """The name of a user's rule set, if this only stands in for it."""

    def lacks(self, *parts: Part) -> bool:
        return bool(self.not_loaded and self.own and {*parts} & {*self.own.parts})

    @property
    def judges(self) -> bool:
        """Whether skills get verdicts, which needs each to be injected at random on its own."""
        return self.measures == "skill" and self.version > 1

    def incubating(self, standing: Standing) -> bool:
        return not all(condition.holds for condition in self.maturity(standing, self.settings))
