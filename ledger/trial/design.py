"""Which pairs to run next: the task, the skills in the draw, and how much the pair will count.

A round is planned from closed rounds alone, before its coins are thrown. So nothing here can make an
interval invalid, however the runs overlap or end. A poor choice only makes it wider.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from math import sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ledger.core.verdicts import Verdict
from ledger.rules.trial import is_settled

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]

PER_RUN = 10
LEAST_SPREAD = 0.5
"""A task whose runs never differ is still played at this share of the usual rate."""
SPREAD_PRIOR = 10.0
"""A task is taken to be like the others until it has had about so many runs."""
MOST_OFFSET = 0.7
NOISE_SCALE = 0.25
"""Pairs whose differences vary more than this count for less, which suits them to the intervals' stakes."""
SHRINKAGE = 1.5
"""An estimate is of no use as an offset until its squared z-score is above this."""


@dataclass(frozen=True)
class PastPairs:
    """`given` is by pair, run and skill, and `scores` by pair and run. A run that broke has NaN."""

    tasks: Indices
    weights: Floats
    given: Flags
    scores: Floats

    @classmethod
    def none(cls, skills: int) -> "PastPairs":
        return cls(np.zeros(0, np.intp), np.zeros(0), np.zeros((0, 2, skills), np.bool_), np.zeros((0, 2)))

    def __len__(self) -> int:
        return len(self.tasks)

    def __add__(self, later: "PastPairs") -> "PastPairs":
        return PastPairs(*map(np.concatenate, zip(vars(self).values(), vars(later).values(), strict=True)))

    @property
    def sides(self) -> Floats:
        """1 for a skill in the first run alone, -1 in the second alone, and 0 if it was not in the draw."""
        sides: Floats = self.given[:, 0].astype(float) - self.given[:, 1]
        return sides

    def scored(self) -> "PastPairs":
        whole = ~np.isnan(self.scores).any(axis=1)
        return PastPairs(*(each[whole] for each in vars(self).values()))


class Pair(NamedTuple):
    """`first` says which of the `drawn` skills the first run gets. Both runs get the `held` ones.

    The pair is evidence only on the skills for which it `counts`.
    """

    number: int
    task: int
    weight: float
    drawn: list[int]
    first: list[bool]
    counts: list[bool]
    offsets: list[float]
    held: list[int]


@dataclass(frozen=True)
class Design:
    """Skills and tasks are known by their places. `coin` is given a step, a pair's number and a skill."""

    tasks: int
    per_run: int
    useful_gain: float
    seed: int
    coin: Callable[[int, int, int], bool]

    def pairs(self, step: int, past: PastPairs, verdicts: Sequence[Verdict | None]) -> Iterator[Pair]:
        """As many as are asked for. A skill that has None for a verdict is given to no run."""
        rng, scored = np.random.default_rng([self.seed, step]), past.scored()
        priority = np.array([self._priority(each) for each in verdicts])
        proven = np.flatnonzero([bool(each and each.finding == "helps") for each in verdicts])
        places = min(most_drawn(self.per_run), int(np.isfinite(priority).sum()))

        average, by_task, noise = expected_effects(scored, np.isfinite(priority))
        usual = min(1 / (1 + _offset_needed(average, by_task, places)), NOISE_SCALE / max(noise, NOISE_SCALE))
        weights = _weights(scored, self.tasks, usual)
        # The task that has counted least goes next, so that in the end all count alike.
        counted = np.bincount(past.tasks, past.weights, self.tasks).round(6)
        queue = sorted(zip(counted.tolist(), rng.permutation(self.tasks).tolist(), count()))
        for number in count(len(past)):
            so_far, rank, task = queue[0]
            heapq.heapreplace(queue, (so_far + weights[task], rank, task))
            drawn = np.argsort(-priority - rng.gumbel(size=len(priority)))[:places]
            resting = [each for each in rng.permutation(proven).tolist() if each not in drawn]
            first, counts = within_cap(
                [self.coin(step, number, each) for each in drawn.tolist()], self.per_run
            )
            drawn = drawn[: len(first)]
            sides = np.where(first, 1.0, -1.0)
            expected = sides * by_task.get(task, average)[drawn]
            offsets = (sides * (expected.sum() - expected)).round(3) + 0.0
            held = sorted(resting[: max(self.per_run - places, 0)])
            yield Pair(number, task, weights[task], drawn.tolist(), first, counts, offsets.tolist(), held)

    def _priority(self, verdict: Verdict | None) -> float:
        """For a place in the draw, as log-odds. Of the undecided, those near a verdict are favoured."""
        if verdict is None or is_settled(verdict, self.useful_gain):
            return -np.inf
        low, high = verdict.interval
        return -100.0 if verdict.is_decided else float(np.log1p(16 * ((high + low) / (high - low)) ** 2))


def most_drawn(per_run: int) -> int:
    """The most skills n whose coins seldom give a run over `per_run`: n + 1.5 sqrt(n) <= 2 `per_run`."""
    return max(per_run, int((sqrt(2 * per_run + 0.75**2) - 0.75) ** 2))


def within_cap(coins: list[bool], per_run: int) -> tuple[list[bool], list[bool]]:
    """The coins that are followed, and which of them count. If a run would get too many, the last are not.

    A coin counts if its other side would have left the same skills in the pair. Whether it counts then
    depends on the other coins alone, so it is still fair. Halves of equal size would bias the effects, as
    one skill would then push another out.
    """

    def fits(heads: int) -> bool:
        return max(heads, len(coins) - heads) <= per_run

    heads = sum(coins)
    followed = coins if fits(heads) else coins[:per_run]
    return followed, [fits(heads - 1 if each else heads + 1) == fits(heads) for each in followed]


def round_size(pairs_so_far: int, jobs: int) -> int:
    """In pairs. A round waits for its slowest run, so it has several for each job."""
    return max(5, 2 * jobs, pairs_so_far // 20)


def expected_effects(pairs: PastPairs, wanted: Flags) -> tuple[Floats, dict[int, Floats], float]:
    """What each skill adds on average and on each task, shrunk to 0 where unclear, and the variance left."""
    sides, gaps = pairs.sides, pairs.scores[:, 0] - pairs.scores[:, 1]
    if not gaps.any():
        return np.zeros(len(wanted)), {}, 0.0
    inverse = np.linalg.inv(sides.T @ sides + np.eye(len(wanted)))
    average = inverse @ (sides.T @ gaps)
    noise = np.sum((gaps - sides @ average) ** 2) / max(len(gaps) - len(wanted) + np.trace(inverse), 1)
    average *= _share_kept(average**2, noise * np.diag(inverse))

    # A skill may help on some tasks alone. It does if its residuals within a task agree.
    tasks, places = np.unique(pairs.tasks, return_inverse=True)
    residuals = sides * (gaps - sides @ average)[:, None]
    sums, squares, counts = (_by_task(places, each) for each in (residuals, residuals**2, sides**2))
    noise, couples = np.mean((gaps - sides @ average) ** 2), (counts * (counts - 1)).sum(axis=0) + 1
    spread = np.maximum((sums**2 - squares).sum(axis=0) / couples, 0)
    spread *= _share_kept(spread**2, 2 * noise**2 / couples)
    by_task = average + sums * spread / (counts * spread + noise + 1e-9)
    return average * wanted, dict(zip(tasks.tolist(), by_task * wanted, strict=True)), float(noise)


def _share_kept(squared: Floats, variance: Floats) -> Floats:
    return np.maximum(1 - SHRINKAGE * variance / (squared + 1e-12), 0)


def _by_task(places: Indices, values: Floats) -> Floats:
    sums = np.zeros((places.max() + 1, values.shape[1]))
    np.add.at(sums, places, values)
    return sums


def _offset_needed(average: Floats, by_task: dict[int, Floats], places: int) -> float:
    """The room to leave for what the other skills add to a pair's difference."""
    effects = np.array([average, *by_task.values()])
    return min(1.5 * float(np.sqrt((effects**2).sum(axis=1).mean())), MOST_OFFSET) if places > 1 else 0.0


def _weights(pairs: PastPairs, tasks: int, usual: float) -> list[float]:
    """Neyman's allocation: a task is played as often as its scores vary, and counts for less each time."""
    runs = 2 * np.bincount(pairs.tasks, minlength=tasks)
    sums, squares = (np.bincount(pairs.tasks, (pairs.scores**n).sum(axis=1), tasks) for n in (1, 2))
    within, freedom = np.maximum(squares - sums**2 / np.maximum(runs, 1), 0), np.maximum(runs - 1, 0)
    variance = (within + SPREAD_PRIOR * within.sum() / max(freedom.sum(), 1)) / (
        freedom + SPREAD_PRIOR
    ) + 1e-9
    spread = np.clip(np.sqrt(variance * variance.sum() / (variance**2).sum()), LEAST_SPREAD, 1)
    weights: list[float] = (min(spread.min(), usual) / spread).round(3).tolist()
    return weights
