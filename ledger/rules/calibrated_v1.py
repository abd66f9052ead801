"""Where version 1 of the calibrated rules differs, so that `verify` can derive its steps again.

Its exits read two e-processes, each a set of bets against a claim about outcomes of 0 and 1. Part of the
stake of 1 is held back and put in later, so that a claim that held for a while can still be refuted.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal, localcontext
from functools import lru_cache, partial
from math import fsum

from ledger.core.events import Arms, Condition, Statistics
from ledger.core.settings import Settings
from ledger.core.skills import Level
from ledger.core.verdicts import Verdict
from ledger.rules import calibrated
from ledger.rules.lifecycle import compare, mastery_over_minimum
from ledger.rules.scoring import PORTABLE, comparisons
from ledger.rules.types import COHORT_PREFIX, Bench, Rules, Selected, Standing

_CEILING = 1e12
"""Beyond any threshold. Throwing winnings away keeps a test valid."""

_Payoff = Callable[[Arms, Decimal, Decimal], Decimal]


@dataclass(frozen=True)
class EProcess:
    """`payoff` is what a comparison multiplies a bet by, given the bet's parameter and the useful gain.

    `opening` of the stake goes in at once. Half of the rest is in after `patience` comparisons.
    """

    bets: Mapping[str, str]
    payoff: _Payoff
    opening: float
    patience: int

    def e_value(self, state: Mapping[str, float]) -> float:
        return fsum(state.get(name, 0.0) for name in self.bets)

    def played(
        self, state: Mapping[str, float], earlier: int, compared: Sequence[Arms], settings: Settings
    ) -> dict[str, float]:
        """The bets after these comparisons, which follow `earlier` others."""
        bets = {name: state.get(name, 0.0) for name in self.bets}
        for number, arms in enumerate(compared, earlier):
            stake = self._stake(number) / len(bets)
            counts = arms._replace(group=COHORT_PREFIX if arms.group.startswith(COHORT_PREFIX) else "")
            for name, parameter in self.bets.items():
                factor = _factor(self.payoff, counts, parameter, settings.useful_gain)
                bets[name] = min((bets[name] + stake) * factor, _CEILING)
        return bets

    def unspent(self, compared: int) -> float:
        """The stake that is still held back after so many comparisons."""
        return (1 - self.opening) * self.patience / (self.patience + compared - 1) if compared else 1.0

    def _stake(self, number: int) -> float:
        if number == 0:
            return self.opening
        return (1 - self.opening) * self.patience / ((self.patience + number - 1) * (self.patience + number))


@lru_cache(maxsize=2**14)
def _factor(payoff: _Payoff, arms: Arms, parameter: str, gain: float) -> float:
    with localcontext(PORTABLE):
        return min(float(payoff(arms, Decimal(parameter), Decimal(gain))), _CEILING**2)


def _on_harm(arms: Arms, odds: Decimal, gain: Decimal) -> Decimal:
    """The exact likelihood ratio of an odds ratio against none, given the arms' sizes and the total wins."""
    treated_wins, wins = int(arms.treated_wins), int(arms.treated_wins + arms.withheld_wins)
    ways, by_chance, tilted = Decimal(1), Decimal(0), Decimal(0)
    for own in range(max(0, wins - arms.withheld), min(arms.treated, wins) + 1):
        by_chance += ways
        tilted += ways * odds ** (own - treated_wins)
        ways *= Decimal((arms.treated - own) * (wins - own)) / ((own + 1) * (arms.withheld - wins + own + 1))
    return by_chance / tilted


def _on_no_use(arms: Arms, share: Decimal, gain: Decimal) -> Decimal:
    """A group is one bet, as it shares one task and a skill's whole gain may come from a few tasks.

    In a cohort, each loss without the skill costs `share` of the bet, and each loss with it pays. For a true
    gain u, those factors have a mean of at most exp(-share * withheld * u).
    """
    if arms.group != COHORT_PREFIX:
        difference = Decimal(arms.treated_wins) / arms.treated - Decimal(arms.withheld_wins) / arms.withheld
        return 1 + share * (gain - difference)
    without = (1 - share) ** Decimal(arms.withheld - arms.withheld_wins)
    with_it = (1 + share * arms.withheld / arms.treated) ** Decimal(arms.treated - arms.treated_wins)
    return (share * arms.withheld * gain).exp() * without * with_it


HARM = EProcess({"h1": "0.7", "h2": "0.45", "h3": "0.15"}, _on_harm, opening=0.6, patience=40)
"""Against the claim that a skill lowers no task's chance of success."""
NO_USE = EProcess({"r1": "0.1", "r2": "0.4", "r3": "0.95"}, _on_no_use, opening=0.1, patience=60)
"""Against the claim that a skill adds at least `useful_gain`, on average over the tasks where it is tried."""


def carried_over(statistics: Statistics, level: Level) -> Statistics:
    """Version 2's tests start from what is left of these, so that both together spend one error rate.

    A step-level skill could have two bets against its use in one group, so those winnings are not taken over.
    """
    state = dict(statistics.state)
    if not state.keys() & HARM.bets.keys():
        return statistics
    harm, use = (fsum(state.pop(name) for name in each.bets) for each in (HARM, NO_USE))
    state[calibrated.HARM_CAPITAL] = harm + HARM.unspent(statistics.evidence)
    state[calibrated.USE_CAPITAL] = use * (level == "task") + NO_USE.unspent(statistics.evidence)
    return replace(statistics, state=state)


def _update(statistics: Statistics, level: Level, groups: Sequence[Arms], settings: Settings) -> Statistics:
    new, played = calibrated.update(statistics, level, groups, settings), comparisons(groups)
    harm, use = (
        each.played(statistics.state, statistics.evidence, played, settings) for each in (HARM, NO_USE)
    )
    return replace(new, state=new.state | harm | use)


def _harmful(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    yield compare("case_for_harm", HARM.e_value(standing.statistics.state), ">=", 1 / settings.error_rate)


def _unneeded(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    yield compare(
        "case_against_use", NO_USE.e_value(standing.statistics.state), ">=", 1 / settings.error_rate
    )
    yield mastery_over_minimum(standing, settings)


def _as_recorded(test: Callable[..., Iterator[Condition]], *arguments: object) -> Iterator[Condition]:
    """Version 1 called the z-score a showing."""
    for each in test(*arguments):
        yield replace(each, quantity="showing") if each.quantity == "z_score" else each


def _allocations(skill: str, benched: bool, verdict: Verdict) -> list[Selected]:
    return [Selected(skill, 0.0, 0.0, share) for share in (1.0, 0.4)]


_SCORING = replace(calibrated.RANDOMISED_CONTRASTS, update=_update)
_EXITS = (
    calibrated.proving("removed", calibrated.REMOVAL.rule, _harmful),
    calibrated.proving("retired", calibrated.RETIREMENT.rule, _unneeded),
)
_EVICTIONS = (replace(calibrated.EVICTION, conditions=partial(_as_recorded, calibrated.surplus)),)
_BENCH = Bench(
    calibrated.BENCH.rule,
    partial(_as_recorded, calibrated.unpromising),
    partial(_as_recorded, calibrated.recovered),
)


def version_1(rules: Rules) -> Rules:
    return replace(
        rules,
        carried_over=None,
        allocations=_allocations,
        scoring=_SCORING,
        exits=_EXITS,
        evictions=_EVICTIONS,
        bench=_BENCH,
    )
