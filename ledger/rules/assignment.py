"""Which selected skills an episode is given (Eq. 4)."""

from hashlib import sha256

from ledger.core.settings import Settings
from ledger.core.skills import LEVELS, Level, Reserved, is_free_of
from ledger.rules.types import Assignment, Selected, Unit

SERVING_CHANCE = 0.92
"""The chance that traffic is given a skill that helps. The rest is its holdout."""
_WITHHELD = Assignment(injected=False, probability=0.0, draw="fixed")


def keyed_uniform(seed: int, *key: int | str) -> float:
    """A number in [0, 1) that depends on its arguments alone, so that an auditor can draw it again."""
    digest = sha256("\n".join(map(str, (seed, *key))).encode()).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2**53


def reserve_one_per_level(place: int, size: int) -> Reserved | None:
    return LEVELS[place] if place < len(LEVELS) else None


def reserve_one_unaided(place: int, size: int) -> Reserved | None:
    """The first episode gets no skills, unless the group is a pair, which would have nothing to compare."""
    return "both" if place == 0 and size > 2 else None


def reserve_two_unaided(place: int, size: int) -> Reserved | None:
    return "both" if place < len(LEVELS) else None


def reserve_all(place: int, size: int) -> Reserved | None:
    return "both"


def reserve_none(place: int, size: int) -> Reserved | None:
    return None


def assign_independently(unit: Unit, selected: Selected, level: Level, settings: Settings) -> Assignment:
    """Eq. 4."""
    if is_free_of(unit.reserved, level):
        return _WITHHELD
    probability = settings.injection_probability * selected.share
    if selected.proven and unit.ungrouped:
        probability = max(probability, SERVING_CHANCE)
    injected = keyed_uniform(unit.seed, unit.step, unit.episode, selected.skill) < probability
    return Assignment(injected, probability, draw="hashed")


def assign_one_of_two(unit: Unit, edit: str) -> tuple[Assignment, Assignment]:
    """For an old version and the edit that is on trial against it."""
    gets_edit = keyed_uniform(unit.seed, unit.step, unit.episode, edit) < 0.5
    return Assignment(not gets_edit, 0.5, "paired"), Assignment(gets_edit, 0.5, "paired")


def assign_as_bundle(unit: Unit, selected: Selected, level: Level, settings: Settings) -> Assignment:
    """One draw for all the skills of an episode."""
    if is_free_of(unit.reserved, level):
        return _WITHHELD
    probability = settings.injection_probability
    return Assignment(keyed_uniform(unit.seed, unit.step, unit.episode) < probability, probability, "bundled")


def inject_unless_reserved(unit: Unit, selected: Selected, level: Level, settings: Settings) -> Assignment:
    return _WITHHELD if is_free_of(unit.reserved, level) else Assignment(True, 1.0, "fixed")
