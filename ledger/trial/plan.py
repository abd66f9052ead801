"""A trial's budget, and what it can show."""

from bisect import bisect_left
from dataclasses import dataclass

from pydantic import Field

from ledger.common.validation import Strict
from ledger.core.verdicts import Moments
from ledger.trial.analysis import claim_on, tasks_to_show
from ledger.trial.design import PER_RUN, most_drawn
from ledger.trial.skills import MAX_SKILLS, TrialSkills

CONFIRMATION_SHARE = 0.1
MAX_RUNS = 1_000_000
USUAL_DISAGREEMENT = 0.4
"""The share of pairs with one pass and one failure, for an agent whose results vary as most do."""
MODEST_EFFECT = 0.15


class TrialOptions(Strict):
    """`max_runs` and `max_cost` are for the whole trial, and `max_minutes` for one command."""

    max_runs: int = Field(default=200, ge=2, le=MAX_RUNS)
    max_minutes: float | None = Field(default=None, gt=0)
    max_cost: float | None = Field(default=None, gt=0)
    per_run: int = Field(default=PER_RUN, ge=1, le=MAX_SKILLS)
    seed: int = Field(default=0, ge=0)


@dataclass(frozen=True)
class Plan:
    """An effect of `detectable` has an even chance of a verdict. It is None if no effect could get one."""

    skills: int
    tasks: int
    max_runs: int
    pairs: int
    confirmation_runs: int
    detectable: float | None
    runs_for_any_verdict: int
    runs_for_15_points: int


def budget_to_confirm(gain: float) -> int:
    """The limit on runs at which a confirmation of three sets can show this gain, if it is steady."""
    return round(3 * tasks_to_show(gain) / CONFIRMATION_SHARE)


def plan(options: TrialOptions, skills: TrialSkills, tasks: int) -> Plan:
    tested = len(skills.tested)

    def divided(runs: int) -> tuple[int, int]:
        share = int(runs * CONFIRMATION_SHARE)
        reserved = 0 if skills.commit or share < 3 else share
        return (runs - reserved) // 2, reserved

    def shows(effect: float, runs: int) -> bool:
        pairs = divided(runs)[0] * min(most_drawn(options.per_run) / tested, 1)
        differing, net = pairs * max(USUAL_DISAGREEMENT, effect), pairs * effect
        known = Moments(0, pairs, net, differing, net, (differing + net) / 2, (differing - net) / 2)
        return claim_on(known, 1 / tested).is_discovery(1)

    def runs_for(effect: float) -> int:
        return bisect_left(range(100 * MAX_RUNS), True, key=lambda runs: shows(effect, runs))

    points = bisect_left(range(101), True, key=lambda points: shows(points / 100, options.max_runs))
    detectable = points / 100 if points <= 100 else None
    pairs, reserved = divided(options.max_runs)
    return Plan(
        tested, tasks, options.max_runs, pairs, reserved, detectable, runs_for(1), runs_for(MODEST_EFFECT)
    )
