"""The calibrated rules. docs/calibrated.md gives the reasons and the guarantees."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from math import fsum, prod, sqrt
from operator import mul

from ledger.core.events import Arms, Condition, Estimate, Fate, Statistics
from ledger.core.settings import Settings
from ledger.core.skills import Level
from ledger.rules.confidence import log
from ledger.rules.evidence import spans
from ledger.rules.lifecycle import capped_and_novel, compare, mastery_over_minimum
from ledger.rules.scoring import (
    TOLERANCE,
    comparisons,
    contrast,
    discounted_shares,
    mastery,
    tally_by_group,
)
from ledger.rules.types import (
    Admission,
    AssignedEpisode,
    Bench,
    Exit,
    ExitTest,
    Posterior,
    Scoring,
    Standing,
    Unaided,
)

DEFAULTS = {"discount": 0.99, "min_evidence": 3, "exploration": 0.3, "relevance_weight": 0.7}
PRIOR_SD = 0.5
"""The prior's standard deviation for a skill's effect on the log-odds of success."""
LEAST_VARIANCE = 0.03
"""Counted for each comparison, so that a skill whose episodes all end alike still makes way for others."""
BENCHED, REINSTATED, PROMISING = -0.75, -0.5, 0.25
"""Thresholds on a skill's posterior z-score."""
GRACE_STEPS = 30
NAMING_FACTOR = 40
"""A removal waits for the verdict that the skill harms, or for so many times the evidence that it needs."""
HARM_CAPITAL, USE_CAPITAL = "harm_capital", "use_capital"
"""These keys of a skill's state hold the e-values that its exits' tests start from, where those are not 1."""
_SUMS = ("W", "S", "I", "G", "n", "c")


def tally_like_with_like(
    assigned: Iterable[AssignedEpisode], level: Level, unaided: Unaided
) -> tuple[Arms, ...]:
    """Episodes are compared only if they had the same chance, which sets a reserved one apart."""
    by_chance: defaultdict[float, list[AssignedEpisode]] = defaultdict(list)
    for each in assigned:
        by_chance[each.assignment.probability].append(each)
    return tuple(
        arms for _, alike in sorted(by_chance.items()) for arms in tally_by_group(alike, level, unaided)
    )


def outcome_variance(arms: Arms) -> float:
    size, wins = arms.treated + arms.withheld, arms.treated_wins + arms.withheld_wins
    return max(wins * (size - wins) - size * arms.interior, 0) / (size * (size - 1))


def discount(statistics: Statistics, *factors: float) -> Statistics:
    """The sums fade, and nothing else in the state does."""
    if not statistics.state:
        return statistics
    state = dict(statistics.state)
    for name in _SUMS:
        state[name] = prod(factors, start=state[name])
    state["V"] = prod(map(mul, factors, factors), start=state["V"])
    return Statistics(statistics.evidence, statistics.exposure, state)


def update(statistics: Statistics, level: Level, groups: Sequence[Arms], settings: Settings) -> Statistics:
    """W, S, G, n and c are the paper's sums. I is the information in S, and V is its variance."""
    compared, state = comparisons(groups), statistics.state
    terms = [(*contrast(arms), outcome_variance(arms)) for arms in compared]
    information = fsum(w * variance for _, w, variance in terms)
    gains = {
        "W": fsum(w for _, w, _ in terms),
        "S": fsum(w * d for d, w, _ in terms),
        "I": information,
        "V": information,
        "G": len(compared),
        "n": sum(arms.withheld for arms in groups),
        "c": fsum(arms.withheld_wins for arms in groups),
    }
    return Statistics(
        evidence=statistics.evidence + len(compared),
        exposure=statistics.exposure + sum(arms.treated + arms.withheld for arms in groups),
        state=state | {name: state.get(name, 0.0) + gain for name, gain in gains.items()},
    )


def estimate(statistics: Statistics, level: Level) -> Estimate:
    """The standard error is that of the randomisation if the skill does nothing, so one comparison gives one.

    It adds a little variance, as outcomes that all agree so far are no certainty.
    """
    sums = statistics.state.get
    G, W, unaided = sums("G", 0.0), sums("W", 0.0), mastery(sums("n", 0.0), sums("c", 0.0))
    if W < TOLERANCE:
        return Estimate(G, 0.0, None, *unaided)
    return Estimate(G, sums("S", 0.0) / W, sqrt(sums("V", 0.0) + 0.25) / W, *unaided)


def posterior(statistics: Statistics) -> tuple[float, float]:
    """The mean and sd of a skill's effect on the log-odds, which compares easy tasks with hard."""
    sums = statistics.state.get
    precision = sums("I", 0.0) + LEAST_VARIANCE * sums("W", 0.0) + PRIOR_SD**-2
    return sums("S", 0.0) / precision, 1 / sqrt(precision)


def appraise(standing: Standing, settings: Settings) -> Posterior:
    """A verdict overrides the posterior's sign, as only the verdict forgets an earlier policy at once."""
    mean, sd = posterior(standing.statistics)
    low, high = standing.verdict.interval
    if standing.benched:
        return Posterior(mean, sd, "benched", resting=standing.age % settings.probation != 0)
    if standing.verdict.finding == "helps":
        return Posterior(max(mean, low), sd, "promising", proven=True)
    if standing.verdict.finding == "harms":
        return Posterior(min(mean, high), sd, "doubtful")
    if standing.statistics.evidence < settings.min_evidence:
        return Posterior(mean, sd, "new")
    return Posterior(mean, sd, "promising" if mean > PROMISING * sd else "doubtful")


def tried(standing: Standing, settings: Settings) -> Iterator[Condition]:
    yield compare("evidence", standing.statistics.evidence, ">=", settings.min_evidence)


def upper_bound(standing: Standing, capital: str, error_rate: float) -> float:
    """With a chance of at most `error_rate`, this is ever below the skill's average effect in every span."""
    start = standing.statistics.state.get(capital, 1.0)
    threshold = max(-log(error_rate) - log(start), 0.0)
    return min((span.upper(threshold) for span in spans(standing.evidence)), default=1.0)


def harmful(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    """A skill that has left gathers no more evidence, so its removal waits for the verdict that it harms."""
    yield compare("effect_upper_bound", upper_bound(standing, HARM_CAPITAL, settings.error_rate), "<", 0)
    stricter = upper_bound(standing, HARM_CAPITAL, settings.error_rate / NAMING_FACTOR)
    yield compare("verdict_upper_bound", min(standing.verdict.interval[1], stricter), "<", 0)


def unneeded(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    """A skill that looks harmful stays, so that it can get that verdict and be removed."""
    bound = upper_bound(standing, USE_CAPITAL, settings.error_rate)
    yield compare("effect_upper_bound", bound, "<", settings.useful_gain)
    yield compare("utility", standing.estimate.utility, ">=", -settings.useful_gain)
    yield mastery_over_minimum(standing, settings)


def proving(fate: Fate, rule: str, conditions: ExitTest) -> Exit:
    """An exit whose first condition is a test, which only new evidence can change."""
    return Exit(fate, rule, conditions, within_reach=partial(_first_holds, conditions))


def _first_holds(conditions: ExitTest, standing: Standing, settings: Settings) -> bool:
    return next(conditions(standing, 0, settings)).holds


def surplus(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    """A skill that no task retrieves would otherwise incubate for ever."""
    yield compare("pool_size", pool_size, ">", settings.capacity)
    if standing.statistics.evidence < settings.min_evidence:
        yield compare("age", standing.age, ">=", GRACE_STEPS)
    yield compare("z_score", z_score(standing), "<=", 1)
    yield from _unless_it_helps(standing)


def unpromising(standing: Standing, settings: Settings) -> Iterator[Condition]:
    yield compare("z_score", z_score(standing), "<", BENCHED)
    yield from _unless_it_helps(standing)


def recovered(standing: Standing, settings: Settings) -> Iterator[Condition]:
    if standing.verdict.finding == "helps":
        yield compare("verdict_lower_bound", standing.verdict.interval[0], ">", 0)
    else:
        yield compare("z_score", z_score(standing), ">", REINSTATED)


def _unless_it_helps(standing: Standing) -> Iterator[Condition]:
    if standing.verdict.finding == "helps":
        yield compare("verdict_lower_bound", standing.verdict.interval[0], "<=", 0)


def z_score(standing: Standing) -> float:
    mean, sd = posterior(standing.statistics)
    return mean / sd


def best_case(standing: Standing, pool_exposure: int, settings: Settings) -> float:
    return sum(posterior(standing.statistics))


def guarantee(settings: Settings) -> str:
    chance, gain = f"{100 * settings.error_rate:g}%", f"{100 * settings.useful_gain:g}"
    return (
        f"However long the run, and however often the evidence is read, a skill that never lowers the "
        f"score has at most a {chance} chance of being removed as harmful, and one that keeps adding "
        f"{gain} points or more, on average over the tasks where it is tried, has at most a {chance} "
        "chance of being retired. Both rest on its injections being random. The bench and eviction carry no "
        "such guarantee."
    )


RANDOMISED_CONTRASTS = Scoring(
    tally_like_with_like, discount, update, estimate, discounted_shares, has_errors=True
)
OPEN_TO_CORRECTIONS = Admission("admission", capped_and_novel, tries_corrections=True)
BENCH = Bench("the bench", unpromising, recovered)
REMOVAL = proving("removed", "proven harm", harmful)
RETIREMENT = proving("retired", "no useful gain", unneeded)
EVICTION = Exit("evicted", "capacity", surplus)
