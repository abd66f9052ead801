"""Beyond the verdicts: which skills interact, which to keep, and how that set does on fresh runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import NormalDist, fmean
from typing import Literal, NamedTuple

import numpy as np

from ledger.core.verdicts import Finding, Moments, Verdict
from ledger.rules.confidence import EffectObservation, moments_of
from ledger.rules.evidence import Span
from ledger.rules.verdicts import ERROR_RATE, Claim, finding
from ledger.trial.design import Flags, Floats, PastPairs

MOST_INTERACTIONS = 10
SUSPECT, CLEAR = 2.0, 3.0
"""z-scores at which a needless skill is looked into, and kept after all."""

Role = Literal["stand-in", "partner"]
"""Why a skill that looks needless is kept: for dropped ones that say the same, or beside one that helps."""


class Interaction(NamedTuple):
    """Each of the two adds `effect` more where the other is present than where it is absent."""

    first: int
    second: int
    effect: float


@dataclass(frozen=True)
class SetComparison:
    """The mean score of the set to keep, and of another set on the same tasks."""

    kept: float
    other: float
    interval: tuple[float, float]
    verdict: Finding


def interactions(pairs: PastPairs, useful_gain: float) -> list[Interaction]:
    """A pair's mean score shows whether two skills do better together or apart, as its difference cannot.

    The test is read once, with Bonferroni's correction, and is no verdict.
    """
    pairs = pairs.scored()
    if not len(pairs):
        return []
    sides, (residuals, kept) = pairs.sides, _within_tasks(pairs)
    means, drawn = residuals.mean(axis=1)[:, None], sides**2
    counts = (drawn * kept[:, None]).T @ drawn
    tested = np.triu(counts > 0, 1)
    threshold = NormalDist().inv_cdf(1 - ERROR_RATE / 2 / max(tested.sum(), 1))
    found: list[Interaction] = []
    while len(found) < MOST_INTERACTIONS:
        sums, variances = (sides * means).T @ sides, (drawn * means**2).T @ drawn
        effects = 4 * sums / np.maximum(counts, 1e-9)
        z = abs(sums) / np.sqrt(variances + 1e-12) * (tested & (abs(effects) >= useful_gain))
        if z.max() < threshold:
            break
        a, b = divmod(int(z.argmax()), len(z))
        found.append(Interaction(a, b, round(float(effects[a, b]), 4)))
        # What it explains is taken off, or it would show in other pairs that chance has tied to it.
        means, tested[a, b] = means - (effects[a, b] / 4 * kept * sides[:, a] * sides[:, b])[:, None], False
    return found


def to_keep(
    pairs: PastPairs, verdicts: Sequence[Verdict | None], useful_gain: float
) -> tuple[list[int], dict[int, Role]]:
    """The skills to keep, and the role of each that is kept though it looks needless.

    A skill is dropped only on evidence: it harms, or cannot add `useful_gain`. Runs that all scored 0 are
    none, as they are what a faulty agent gives.
    """
    pairs = pairs.scored()
    harmless = {at: each for at, each in enumerate(verdicts) if each and each.finding != "harms"}
    needless = [at for at, each in harmless.items() if each.interval[1] < useful_gain and pairs.scores.any()]
    roles: dict[int, Role] = {}
    if needless:
        runs = _runs(pairs, needless)
        if len(needless) > 1:
            roles |= dict.fromkeys(_stand_ins(runs, useful_gain), "stand-in")
        for at in (at for at, each in harmless.items() if each.finding == "helps"):
            roles |= dict.fromkeys(_partners(runs, at, useful_gain), "partner")
    return [at for at in harmless if at in roles or at not in needless], roles


def compare(scores: Sequence[tuple[float, float]], useful_gain: float) -> SetComparison:
    """Each task's score with the set to keep, and with the other set."""
    known = moments_of(EffectObservation(kept - other) for kept, other in scores)
    interval = claim_on(known, 1.0).interval(1)
    kept, other = (round(fmean(each), 4) for each in zip(*scores, strict=True))
    return SetComparison(kept, other, interval, finding(interval, useful_gain))


def tasks_to_show(gain: float) -> int:
    """The fewest tasks on which a comparison can give a verdict, if each of them shows this gain."""
    return next(tasks for tasks in count(1) if compare([(gain, 0.0)] * tasks, 0.0).verdict == "helps")


def claim_on(known: Moments, share: float) -> Claim:
    return Claim(Span(1, 1.0, known, Moments(), Moments()), share)


def _within_tasks(pairs: PastPairs) -> tuple[Floats, Floats]:
    """Scores less their task's mean, and the share of each pair's own deviation that is left in them.

    The mean is drawn towards that of all tasks, so that a task that was played once still tells something.
    """
    counts, centred = np.bincount(pairs.tasks) + 1, pairs.scores - pairs.scores.mean()
    means = np.bincount(pairs.tasks, centred.mean(axis=1)) / counts
    return centred - means[pairs.tasks, None], 1 - 1 / counts[pairs.tasks]


class _Runs(NamedTuple):
    """`signs` are the sides of the needless skills alone, and `scores` lack what the others add."""

    signs: Floats
    given: Flags
    scores: Floats

    def where(self, chosen: Flags) -> "_Runs":
        scores = self.scores[chosen]
        return _Runs(self.signs[chosen], self.given[chosen], scores - scores.sum() / max(len(scores), 1))

    def z_scores(self) -> Floats:
        z: Floats = self.scores @ self.signs / np.sqrt(self.scores**2 @ self.signs**2 + 1e-12)
        return z

    def clearly_helping(self, useful_gain: float) -> Flags:
        is_useful = 2 * self.scores @ self.signs >= useful_gain * abs(self.signs).sum(axis=0)
        helping: Flags = is_useful & (self.z_scores() >= CLEAR)
        return helping


def _runs(pairs: PastPairs, needless: list[int]) -> _Runs:
    given = pairs.given.reshape(2 * len(pairs), -1)
    signs = np.stack([pairs.sides, -pairs.sides], axis=1).reshape(given.shape)
    others, scores = np.delete(signs, needless, axis=1), _within_tasks(pairs)[0].ravel()
    scores = scores - others @ np.linalg.lstsq(others, scores)[0]
    return _Runs(signs * np.isin(range(given.shape[1]), needless), given, scores)


def _partners(runs: _Runs, helper: int, useful_gain: float) -> list[int]:
    """A skill that needs another looks needless once that one has its verdict and has left the draw."""
    found: list[int] = np.flatnonzero(runs.where(runs.given[:, helper]).clearly_helping(useful_gain)).tolist()
    return found


def _stand_ins(runs: _Runs, useful_gain: float) -> Iterator[int]:
    """Skills that say the same each look needless, since the others are often there. One must stay."""
    while (found := _stand_in(runs, useful_gain)) is not None:
        yield found
        runs = runs.where(runs.given[:, found])  # any other must add something beside this one
        runs.signs[:, found] = 0


def _stand_in(runs: _Runs, useful_gain: float) -> int | None:
    """Looks at the runs without the likeliest skill, then without the next, until one clearly helps."""
    while (z := runs.z_scores()).max() >= SUSPECT:
        if runs.clearly_helping(useful_gain)[best := int(z.argmax())]:
            return best
        runs = runs.where(~runs.given[:, best])
        runs.signs[:, best] = 0
    return None
