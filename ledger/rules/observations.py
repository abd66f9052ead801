"""From a skill's episodes to observations of its effect: one for each independent task."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from math import fsum

from ledger.core.events import SkillAssigned
from ledger.core.verdicts import AwaitedObservation
from ledger.rules.assignment import keyed_uniform
from ledger.rules.confidence import EffectObservation
from ledger.rules.types import COHORT_PREFIX, AssignedEpisode

PRIOR_MEAN = (0.5, 1.0)
_MOST_WEIGHT = 100.0
"""The weight behind a mean is capped, so that the mean follows a score that moves."""

Mean = tuple[float, float]
"""A mean score, and the weight behind it."""


def of_group(episodes: Sequence[AssignedEpisode]) -> EffectObservation | None:
    """The difference in score between episodes with and without the skill that had the same chance of it."""
    strata: defaultdict[float, tuple[list[float], list[float]]] = defaultdict(lambda: ([], []))
    for assignment, episode in episodes:
        strata[assignment.probability][assignment.injected].append(episode.effective_score)
    gains, weights, size = [], [], 0
    for withheld, treated in strata.values():
        if withheld and treated:
            size += (both := len(treated) + len(withheld))
            weights.append(len(treated) * len(withheld) / both)
            gains.append(weights[-1] * (fsum(treated) / len(treated) - fsum(withheld) / len(withheld)))
    first = episodes[0].assignment
    return adjusted(fsum(gains) / fsum(weights), first.weight, first.offset, size) if size else None


def adjusted(difference: float, weight: float, offset: float, episodes: int) -> EffectObservation:
    """An offset whose mean is 0 lowers the noise. A group that counts for less leaves room for one."""
    room = 1 / weight - 1
    return EffectObservation(weight * (difference - min(max(offset, -room), room)), weight, episodes)


def of_traffic(
    step: int, family: str, episodes: Sequence[tuple[SkillAssigned, float | None, bool]], mean: Mean
) -> tuple[list[EffectObservation], dict[str, AwaitedObservation], Mean]:
    """The observations of one step and family, those that are awaited, and the mean after them.

    Each episode comes with its score, if it has one, and with whether that came before its step closed. Only
    such scores shape what is expected of the same step's later episodes, as waiting cannot have picked them.
    """
    observations, awaited, expected = [], {}, mean
    for assignment, score, is_prompt in sorted(episodes, key=lambda each: _place(each[0].episode)):
        chance = assignment.probability
        lesser, greater = (chance, 1 - chance) if chance < 0.5 else (1 - chance, chance)
        slope = (assignment.injected - chance) / greater
        if score is None:
            awaited[assignment.episode] = AwaitedObservation(step, family, lesser, slope, expected[0])
            continue
        observations.append(EffectObservation(slope * (score - expected[0]), lesser))
        moved = _moved(mean, score, slope * slope)
        if is_prompt:
            expected = moved if expected is mean else _moved(expected, score, slope * slope)
        mean = moved
    return observations, awaited, mean


def awaited_group(step: int, family: str) -> AwaitedObservation:
    """It may turn out to be anything from -1 to 1."""
    return AwaitedObservation(step, family, weight=1.0, slope=2.0, expected=0.5)


def of_awaited(awaited: AwaitedObservation, episodes: Sequence[AssignedEpisode]) -> EffectObservation | None:
    first = episodes[0].episode
    is_alone = first.group.startswith(COHORT_PREFIX)
    return _filled(awaited, first.effective_score) if is_alone else of_group(episodes)


def _filled(awaited: AwaitedObservation, score: float) -> EffectObservation:
    return EffectObservation(awaited.slope * (score - awaited.expected), awaited.weight)


def at_worst(awaited: Iterable[AwaitedObservation], sign: int) -> Iterator[EffectObservation]:
    """The least that `sign` times each observation can turn out to be."""
    for each in awaited:
        yield EffectObservation(min(sign * _filled(each, score).value for score in (0, 1)), each.weight)


def _moved(mean: Mean, score: float, weight: float) -> Mean:
    """With the square of the slope for a weight, this is the mean that makes observations vary least."""
    total = mean[1] + weight
    return mean[0] + (score - mean[0]) * weight / total, min(total, _MOST_WEIGHT)


@lru_cache(maxsize=2**12)
def _place(episode: str) -> float:
    """A log may list its episodes by arm or by outcome, so they are taken in an order that is neither's."""
    return keyed_uniform(0, "order", episode)
