"""The conditions under which a skill enters and leaves (Eq. 10 to 12, and soft capacity)."""

from collections.abc import Iterator
from math import isfinite
from typing import get_args

from ledger.core.events import Condition, Relation
from ledger.core.settings import Settings
from ledger.errors import LedgerError
from ledger.rules.scoring import MIN_COMPARISONS, TOLERANCE
from ledger.rules.types import Admission, Exit, Standing

_RELATIONS = get_args(Relation)


def compare(quantity: str, value: float | None, relation: Relation, threshold: float) -> Condition:
    """Values within the tolerance count as equal, so that rounding never decides a fate."""
    if not (relation in _RELATIONS and isfinite(threshold) and isfinite(value or 0)):
        raise LedgerError(
            f"A rule tests {quantity} as {value} {relation} {threshold}, which cannot be recorded. Both "
            f"numbers must be finite, and the relation one of {', '.join(_RELATIONS)}."
        )
    if value is None:
        holds = False
    elif abs(value - threshold) <= TOLERANCE:
        holds = "=" in relation
    else:
        holds = (value < threshold) == ("<" in relation)
    return Condition(quantity, value, relation, threshold, holds)


def within_cap(admitted: int, settings: Settings) -> Condition:
    return compare("admitted_this_step", admitted, "<", settings.admissions_per_step)


def novel(similarity: float, settings: Settings) -> Condition:
    """Eq. 10."""
    return compare("similarity", similarity, "<", settings.duplicate_similarity)


def capped_and_novel(
    admitted: int | None, similarity: float | None, settings: Settings
) -> dict[str, Condition]:
    tests = {} if admitted is None else {"admission cap": within_cap(admitted, settings)}
    return tests if similarity is None else tests | {"duplicate (Eq. 10)": novel(similarity, settings)}


def any_new_text(admitted: int | None, similarity: float | None, settings: Settings) -> dict[str, Condition]:
    """Only equal texts have a similarity of 1."""
    return {} if similarity is None else {"exact duplicate": compare("similarity", similarity, "<", 1)}


def always_mature(standing: Standing, settings: Settings) -> Iterator[Condition]:
    yield from ()


def mature(standing: Standing, settings: Settings) -> Iterator[Condition]:
    """A skill incubates, safe from every exit, while either of these fails."""
    yield compare("evidence", standing.statistics.evidence, ">=", settings.min_evidence)
    yield compare("recent_comparisons", standing.estimate.comparisons, ">=", MIN_COMPARISONS)


def harmful(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    """Eq. 11."""
    yield from mature(standing, settings)
    utility, error = standing.estimate.utility, standing.estimate.utility_se
    upper_bound = None if error is None else utility + settings.confidence * error
    yield compare("utility_upper_bound", upper_bound, "<", 0)


def mastered(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    """Eq. 12."""
    yield from mature(standing, settings)
    yield compare("utility", standing.estimate.utility, "<=", 0)
    yield (over_minimum := mastery_over_minimum(standing, settings))
    yield compare("mastery_over_baseline", over_minimum.value, ">=", standing.baseline)


def mastery_over_minimum(standing: Standing, settings: Settings) -> Condition:
    estimate = standing.estimate
    assert estimate.mastery is not None and estimate.mastery_se is not None
    lower_bound = estimate.mastery - settings.confidence * estimate.mastery_se
    return compare("mastery_over_minimum", lower_bound, ">=", settings.min_mastery)


def surplus(standing: Standing, pool_size: int, settings: Settings) -> Iterator[Condition]:
    yield compare("pool_size", pool_size, ">", settings.capacity)
    yield from mature(standing, settings)
    yield compare("utility", standing.estimate.utility, "<=", 0)


def mature_without_gain(standing: Standing, settings: Settings) -> bool:
    """Discounting ends maturity for good, and moves a utility by rounding alone."""
    return standing.estimate.utility <= 2 * TOLERANCE and all(
        each.holds for each in mature(standing, settings)
    )


def utility_alone(standing: Standing, pool_exposure: int, settings: Settings) -> float:
    return standing.estimate.utility


CAPPED_AND_NOVEL = Admission("admission (Eq. 10)", capped_and_novel)
ANY_NEW_TEXT = Admission("any new text", any_new_text)
REMOVAL = Exit("removed", "harm (Eq. 11)", harmful, within_reach=mature_without_gain)
RETIREMENT = Exit("retired", "mastery (Eq. 12)", mastered, levels=("task",), within_reach=mature_without_gain)
EVICTION = Exit("evicted", "soft capacity", surplus, within_reach=mature_without_gain)
