"""A skill's effect on each metric, such as tokens, from the same randomisation as its effect on the score.

The estimate is least squares with a fixed effect for each group and chance of injection, which is the
weighted mean difference of Eq. 5 and 7. Its standard error is the sandwich estimate, since a skill may change
a metric's spread as well as its mean. Nothing is discounted, and no rule reads the result.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import fsum, sqrt

from ledger.core.events import EpisodeFinished, MetricSums, SkillAssigned

MAX_METRICS = 64
"""A skill's effect is estimated on this many metrics at most."""
MIN_EPISODES = 8
"""With fewer, the residuals say too little about the spread for a standard error."""


@dataclass(frozen=True)
class MetricEffect:
    """Injecting the skill adds `effect` to a metric that is `without` when it is withheld."""

    episodes: int
    without: float
    effect: float
    effect_se: float | None


def metrics_of(episode: EpisodeFinished) -> Mapping[str, float]:
    given = episode.metrics or {}
    return given if episode.turns is None else {"turns": episode.turns, **given}


def updated_sums(
    sums: Mapping[str, MetricSums], assigned: Iterable[tuple[SkillAssigned, EpisodeFinished]]
) -> dict[str, MetricSums]:
    """The new totals of the metrics on which one step's episodes compare the skill."""
    strata: defaultdict[tuple[str, str, float], tuple[list[float], list[float]]] = defaultdict(
        lambda: ([], [])
    )
    for assignment, episode in assigned:
        if episode.metrics or episode.turns is not None:
            for name, value in metrics_of(episode).items():
                strata[name, episode.group, assignment.probability][assignment.injected].append(value)
    terms = defaultdict(list)
    for (name, _, _), (withheld, treated) in strata.items():
        if withheld and treated:
            terms[name].append(_terms(treated, withheld))
    room = MAX_METRICS - len(sums)
    followed = sums.keys() | sorted(terms.keys() - sums.keys())[:room]
    return {
        name: _total([sums.get(name, MetricSums()), *terms[name]]) for name in sorted(followed & {*terms})
    }


def metric_effect(sums: MetricSums) -> MetricEffect:
    effect = sums.gain / sums.weight
    variance = max(sums.xxyy - 2 * effect * sums.xxxy + effect * effect * sums.xxxx, 0.0)
    error = sqrt(variance) / sums.weight if sums.episodes >= MIN_EPISODES else None
    return MetricEffect(sums.episodes, sums.without / sums.weight, effect, error)


def _terms(treated: Sequence[float], withheld: Sequence[float]) -> MetricSums:
    """x is the injection and y the metric, each less its mean here. That mean costs a degree of freedom."""
    size = len(treated) + len(withheld)
    mean, share, correction = fsum([*treated, *withheld]) / size, len(treated) / size, size / (size - 1)
    points = [(1 - share, y - mean) for y in treated] + [(-share, y - mean) for y in withheld]
    weight = share * len(withheld)
    return MetricSums(
        episodes=size,
        weight=weight,
        gain=fsum(x * y for x, y in points),
        without=weight * fsum(withheld) / len(withheld),
        xxyy=correction * fsum(x * x * y * y for x, y in points),
        xxxy=correction * fsum(x * x * x * y for x, y in points),
        xxxx=correction * fsum(x * x * x * x for x, _ in points),
    )


def _total(parts: Sequence[MetricSums]) -> MetricSums:
    episodes, *rest = zip(*parts, strict=True)
    return MetricSums(sum(episodes), *map(fsum, rest))
