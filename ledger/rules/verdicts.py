"""Verdicts, at one error rate over the whole library and all looks. docs/verdicts.md has the argument."""

from collections.abc import Iterable
from math import ceil, floor
from typing import NamedTuple

from ledger.core.settings import Settings
from ledger.core.verdicts import Evidence, Finding, Moments, Verdict
from ledger.rules.confidence import log, share_of
from ledger.rules.evidence import Span, present_span

ERROR_RATE = 0.05
STALE_AFTER = 0.5
"""A verdict lapses if no new evidence has confirmed it for so many half-lives."""
DRIFT_LIMIT = 6.0
"""The log-likelihood ratio of a change in the effect at which a verdict lapses."""
_PLACES = 10_000
_MOST_GROWTH = 2.0**30


class Claim(NamedTuple):
    """A skill's present evidence, and its share of the library's error rate."""

    span: Span
    share: float

    def interval(self, discoveries: int) -> tuple[float, float]:
        """As in e-BH, each skill that is found to have an effect lowers the threshold for all."""
        threshold = -log(ERROR_RATE / 2) - min(log(self.share) + log(max(discoveries, 1)), 0.0)
        low, high = self.span.lower(threshold), self.span.upper(threshold)
        return floor(low * _PLACES) / _PLACES, ceil(high * _PLACES) / _PLACES

    def is_discovery(self, discoveries: int) -> bool:
        low, high = self.interval(discoveries)
        return low > 0 or high < 0


def finding(interval: tuple[float, float], useful_gain: float) -> Finding:
    low, high = interval
    if high < 0:
        return "harms"
    if -useful_gain < low and high < useful_gain:
        return "negligible"
    return "helps" if low > 0 else "undecided"


def count_discoveries(earlier: int, claims: Iterable[Claim]) -> int:
    """The number of discoveries by e-BH, if so many were made `earlier` and these claims may join them."""
    hopeful = list(claims)
    while True:
        passing = [claim for claim in hopeful if claim.is_discovery(earlier + len(hopeful))]
        if len(passing) == len(hopeful):
            return earlier + len(hopeful)
        hopeful = passing


def verdict_on(
    claim: Claim, discoveries: int, evidence: Evidence, settings: Settings, against: str | None = None
) -> Verdict:
    interval, known = claim.interval(discoveries), claim.span.known
    return Verdict(
        finding(interval, settings.useful_gain),
        interval,
        effect=round(min(max(known.first / known.weight, interval[0]), interval[1]), 4),
        first_step=claim.span.first_step,
        last_step=evidence.last_step,
        episodes=known.episodes,
        policy=evidence.monitor.policy,
        against=against,
    )


def drifted(
    drift: tuple[float, float], verdict: Verdict, span: Span, new: Moments, settings: Settings
) -> tuple[float, float]:
    """Page's CUSUM of a fall and of a rise in the effect, each as far as would undo the verdict."""
    effect, known = verdict.effect or 0.0, span.known
    shift = 2 * settings.useful_gain if verdict.finding == "negligible" else abs(effect)
    stake = min(shift * known.weight / known.second, 1.0) if known.second else 1.0
    surprise = new.first - effect * new.weight
    allowance = max(stake * new.second / 2, shift * new.weight / 4)
    fall = 0.0 if verdict.finding == "harms" else drift[0] + stake * (-surprise - allowance)
    rise = 0.0 if verdict.finding == "helps" else drift[1] + stake * (surprise - allowance)
    return round(max(fall, 0.0), 4), round(max(rise, 0.0), 4)


def by_family(evidence: Evidence, share: float, age: float, settings: Settings) -> dict[str, Verdict]:
    """These have an error rate of their own, which a skill's families share in the order that it met them."""
    found = {}
    for number, family in enumerate(evidence.families):
        if family and (span := present_span(evidence, age, family)):
            found[family] = verdict_on(Claim(span, share * share_of(number)), 1, evidence, settings)
    return found


def episodes_needed(claim: Claim, discoveries: int, settings: Settings) -> int:
    """Roughly how many more it takes to reach a verdict, if they are like those so far."""
    known = claim.span.known

    def is_decided(growth: float) -> bool:
        grown = Moments(known.episodes, *(growth * each for each in known[1:]))
        interval = claim._replace(span=claim.span._replace(known=grown)).interval(discoveries + 1)
        return finding(interval, settings.useful_gain) != "undecided"

    growth = 1.1
    while growth < _MOST_GROWTH and not is_decided(growth):
        growth *= 1.1
    more = ceil((growth - 1) * known.episodes)
    return round(more, 2 - len(str(more)))
