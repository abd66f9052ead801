"""Utility, mastery and family baselines (Eq. 5 to 9)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from math import fsum, prod, sqrt

from ledger.core.events import Arms, Estimate, Statistics
from ledger.core.settings import Settings
from ledger.core.skills import Level
from ledger.rules.types import AssignedEpisode, Scoring, Unaided

TOLERANCE = 1e-9
MIN_COMPARISONS = 2
PORTABLE = Context(prec=25, Emin=MIN_EMIN, Emax=MAX_EMAX)
"""For powers and exponentials. As floats, their last bits differ between machines, and `verify` is exact."""


def tally_by_group(assigned: Iterable[AssignedEpisode], level: Level, unaided: Unaided) -> tuple[Arms, ...]:
    outcomes: defaultdict[str, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for assignment, episode in assigned:
        outcomes[episode.group][assignment.injected].append(episode.effective_score)
    return tuple(
        Arms(group, len(treated), fsum(treated), len(withheld), fsum(withheld), _interior(treated + withheld))
        for group, (withheld, treated) in sorted(outcomes.items())
    )


def _interior(scores: Iterable[float]) -> float:
    return fsum(score * (1 - score) for score in scores)


def comparisons(groups: Iterable[Arms]) -> list[Arms]:
    """The groups in which neither arm is empty."""
    return [arms for arms in groups if arms.treated and arms.withheld]


def contrast(arms: Arms) -> tuple[float, float]:
    """Eq. 5: the difference in success, and its weight."""
    difference = arms.treated_wins / arms.treated - arms.withheld_wins / arms.withheld
    return difference, arms.treated * arms.withheld / (arms.treated + arms.withheld)


def step_discount(episodes: int, seconds: float, settings: Settings) -> float:
    """What a step of this size and length multiplies older evidence by."""
    if settings.half_life_episodes:
        return _halved(episodes / settings.half_life_episodes)
    if settings.half_life_hours:
        return _halved(seconds / 3600 / settings.half_life_hours)
    return settings.discount


def _halved(times: float) -> float:
    return float(PORTABLE.power(Decimal("0.5"), Decimal(min(times, 300))))


def discount_sums(statistics: Statistics, *factors: float) -> Statistics:
    sums = {name: prod(factors, start=value) for name, value in statistics.state.items()}
    return Statistics(statistics.evidence, statistics.exposure, sums)


def add_to_sums(
    statistics: Statistics, level: Level, groups: Sequence[Arms], settings: Settings
) -> Statistics:
    """Eq. 6 and 8, on sums that are already discounted. The names are the paper's."""
    contrasts = [contrast(arms) for arms in comparisons(groups)]
    gains = {
        "W": fsum(w for _, w in contrasts),
        "S": fsum(w * d for d, w in contrasts),
        "Q": fsum(w * d * d for d, w in contrasts),
        "G": len(contrasts),
    }
    if level == "task":
        gains["n"] = sum(arms.withheld for arms in groups)
        gains["c"] = fsum(arms.withheld_wins for arms in groups)
    return Statistics(
        evidence=statistics.evidence + len(contrasts),
        exposure=statistics.exposure + sum(arms.treated + arms.withheld for arms in groups),
        state={name: statistics.state.get(name, 0.0) + gain for name, gain in gains.items()},
    )


def utility(W: float, S: float, Q: float, G: float) -> tuple[float, float | None]:
    """Eq. 7: the estimate, and its standard error where that is defined."""
    if W < TOLERANCE:
        return 0.0, None
    if G < MIN_COMPARISONS - TOLERANCE:
        return S / W, None
    return S / W, sqrt(max(Q - S * S / W, 0.0) / (W * (G - 1)))


def mastery(withheld: float, wins: float) -> tuple[float, float]:
    """Eq. 9: the mean and standard deviation of the Beta posterior."""
    mean = (wins + 1) / (withheld + 2)
    return mean, sqrt(mean * (1 - mean) / (withheld + 3))


def estimate_from_sums(statistics: Statistics, level: Level) -> Estimate:
    sums = statistics.state.get
    G = sums("G", 0.0)
    unaided = mastery(sums("n", 0.0), sums("c", 0.0)) if level == "task" else (None, None)
    return Estimate(G, *utility(sums("W", 0.0), sums("S", 0.0), sums("Q", 0.0), G), *unaided)


def discounted_shares(compared: Sequence[tuple[float, Arms]]) -> list[float]:
    weights = [contrast(arms)[1] * left for left, arms in compared]
    total = sum(weights) or 1.0
    return [weight / total for weight in weights]


def undiscounted(statistics: Statistics, *factors: float) -> Statistics:
    return statistics


def count_exposure(
    statistics: Statistics, level: Level, groups: Sequence[Arms], settings: Settings
) -> Statistics:
    return Statistics(exposure=statistics.exposure + sum(arms.treated + arms.withheld for arms in groups))


def no_estimate(statistics: Statistics, level: Level) -> Estimate:
    return Estimate(0, 0.0, None, None, None)


def family_baseline(rate: float, weight: float, outcomes: Sequence[float]) -> tuple[float, float]:
    """The new rate and weight. Kept as a rate, a baseline survives a weight that decays to nothing."""
    total = weight + len(outcomes)
    return (rate * weight + fsum(outcomes)) / total, total


WITHIN_GROUP_CONTRASTS = Scoring(
    tally_by_group, discount_sums, add_to_sums, estimate_from_sums, discounted_shares, has_errors=True
)
EXPOSURE_ONLY = Scoring(tally_by_group, undiscounted, count_exposure, no_estimate, discounted_shares)
