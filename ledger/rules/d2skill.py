"""D2Skill: half of a group gets every retrieved skill, and each skill shares the bundle's credit."""

from collections.abc import Iterator, Sequence

from ledger.core.events import Arms, Condition, Estimate, Statistics
from ledger.core.settings import Settings
from ledger.core.skills import Level, Reserved
from ledger.rules.lifecycle import compare
from ledger.rules.scoring import comparisons, contrast, tally_by_group, undiscounted
from ledger.rules.selection import exploration_bonus, nearest, relevant, reranked
from ledger.rules.types import AssignedEpisode, Exit, Match, Pool, Scoring, Selected, Standing, Unaided

SMOOTHING = 0.5
PRUNING_INTERVAL = 5
PROTECTED_STEPS = 10


def select_then_threshold(matches: Sequence[Match], pool: Pool, settings: Settings) -> list[Selected]:
    """Eq. 1 and 2, with the similarity threshold applied last."""
    best = reranked(nearest(matches, settings.candidates), pool.exposure, settings)
    return [each for each in best if relevant(each.similarity, settings)]


def reserve_second_half(place: int, size: int) -> Reserved | None:
    return "both" if place >= size // 2 else None


def tally_credits(assigned: Sequence[AssignedEpisode], level: Level, unaided: Unaided) -> tuple[Arms, ...]:
    """A credit for each group at task level, and for each episode that was given the skill at step level."""
    by_group = {
        arms.group: arms._replace(withheld=len(control), withheld_wins=sum(control))
        if (control := unaided.get(arms.group))
        else arms
        for arms in tally_by_group(assigned, level, unaided)
    }
    if level == "task":
        return tuple(by_group.values())
    return tuple(
        by_group[episode.group]._replace(treated=1, treated_wins=episode.effective_score)
        for assignment, episode in assigned
        if assignment.injected
    )


def smooth(statistics: Statistics, level: Level, credits: Sequence[Arms], settings: Settings) -> Statistics:
    utility = statistics.state.get("u", 0.0)
    for arms in comparisons(credits):
        utility += SMOOTHING * (contrast(arms)[0] - utility)
    return Statistics(
        evidence=statistics.evidence + len(comparisons(credits)),
        exposure=statistics.exposure + sum(arms.treated for arms in credits),
        state={"u": utility},
    )


def estimate_smoothed(statistics: Statistics, level: Level) -> Estimate:
    return Estimate(statistics.evidence, statistics.state.get("u", 0.0), None, None, None)


def smoothing_shares(credits: Sequence[tuple[float, Arms]]) -> list[float]:
    return [SMOOTHING * (1 - SMOOTHING) ** later for later in reversed(range(len(credits)))]


def old_enough(standing: Standing, settings: Settings) -> Iterator[Condition]:
    yield compare("age", standing.age, ">=", PROTECTED_STEPS)


def due_for_pruning(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    yield compare("steps_since_pruning", standing.step % PRUNING_INTERVAL, "<=", 0)
    yield compare("pool_size", pool_size, ">", settings.capacity)
    yield from old_enough(standing, settings)


def utility_and_bonus(standing: Standing, pool_exposure: int, settings: Settings) -> float:
    bonus = exploration_bonus(standing.statistics.exposure, pool_exposure, settings)
    return standing.estimate.utility + bonus


BUNDLE_CREDIT = Scoring(tally_credits, undiscounted, smooth, estimate_smoothed, smoothing_shares)
PRUNING = Exit("evicted", "pruning (the lowest utility plus bonus first)", due_for_pruning)
