"""Confidence sequences for a skill's average effect. docs/verdicts.md has the proof.

For a stake s below 1, the product of (1 + s x) exp(-s E[x]) over observations x from -1 to 1 is a nonnegative
supermartingale, whatever their means are. Ville's inequality then bounds the sum of the means at all times.
"""

from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache
from math import fsum, sqrt
from typing import NamedTuple

from ledger.core.verdicts import Moments
from ledger.rules.scoring import PORTABLE

STAKES = {0.95: 0.25, 0.75: 0.2, 0.5: 0.2, 0.3: 0.17, 0.15: 0.09, 0.06: 0.05, 0.02: 0.03, 0.005: 0.01}
"""Each stake has a share of the error rate. High stakes suit scores that vary little, and large effects."""


class EffectObservation(NamedTuple):
    """`value` is from -1 to 1, and its mean is `weight` times the skill's effect on these episodes."""

    value: float
    weight: float = 1.0
    episodes: int = 1


@lru_cache(maxsize=2**12)
def log(number: float) -> float:
    return float(PORTABLE.ln(Decimal(number)))


def share_of(first: int, count: int = 1) -> float:
    """What each of the next `count` tests gets of an error budget of 1, after `first` have had theirs."""
    return (1 / sqrt(first + 1) - 1 / sqrt(first + count + 1)) / count


def moments_of(observations: Iterable[EffectObservation]) -> Moments:
    episodes, weight, first, second, third, above, below = Moments()
    for value, own_weight, own_episodes in observations:
        square = value * value
        episodes += own_episodes
        weight += own_weight
        first += value
        second += square
        third += square * value
        if value > 0:
            above += square * square
        else:
            below += square * square
    return Moments(episodes, weight, first, second, third, above, below)


def total(parts: Iterable[Moments]) -> Moments:
    if len(parts := list(parts)) < 2:
        return parts[0] if parts else Moments()
    episodes, *rest = zip(*parts, strict=True)
    return Moments(sum(episodes), *map(fsum, rest))


def negated(moments: Moments) -> Moments:
    episodes, weight, first, second, third, above, below = moments
    return Moments(episodes, weight, -first, second, -third, below, above)


def _coefficients(stake: float) -> tuple[float, float, float, float]:
    """Of a polynomial in x that is at most log(1 + stake * x) / stake from -1 to 1, and equal to it at -1."""
    second, third = stake / 2, stake * stake / 3
    return second, third, stake * stake * stake / 4, -log(1 - stake) / stake - 1 - second - third


_POLYNOMIALS = [(*_coefficients(stake), stake, -log(share)) for stake, share in STAKES.items()]


def least_sum(moments: Moments, threshold: float) -> float:
    """The sum of the observations' means is ever below this with a chance of at most exp(-threshold)."""
    _, _, first, second, third, above, below = moments
    alone = [
        (b * third - a * second - c * above - d * below - (threshold + cost) / stake, stake)
        for a, b, c, d, stake, cost in _POLYNOMIALS
    ]
    best, mixture, slope = max(alone)[0], 0.0, 0.0
    for bound, stake in alone:
        if (gap := stake * (bound - best)) > -4:
            mixture += (part := _exp_from_below(gap))
            slope += stake * part
    # At `best`, the stakes together have `mixture` times what they need. One Newton step on its logarithm
    # spends that surplus, and cannot overshoot, as the logarithm is convex and at least 2 (m - 1) / (m + 1).
    return first + best + 2 * (mixture - 1) / (mixture + 1) * mixture / slope


def _exp_from_below(power: float) -> float:
    """By multiplication alone, which gives the same bits on every machine."""
    result = 1 + power / 32
    for _ in range(5):
        result *= result
    return result


def lower_bound(known: Moments, awaited: Moments, threshold: float) -> float:
    """A bound on the average effect. `awaited` has outcomes at their worst, and they need never come."""
    if known.first + awaited.first - threshold <= -known.weight:
        return -1.0  # as is most common, and quicker to see
    least = least_sum(total([known, awaited]) if awaited.episodes else known, threshold)
    weight = known.weight + awaited.weight if least > 0 else known.weight
    return max(least / weight, -1.0) if weight else -1.0
