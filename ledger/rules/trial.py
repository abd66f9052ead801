"""The rules of `ledger trial`: mirrored pairs of runs, for one agent that does not change."""

from ledger.core.events import Condition
from ledger.core.settings import Settings
from ledger.core.skills import Level
from ledger.core.verdicts import Verdict
from ledger.rules.assignment import assign_independently, keyed_uniform
from ledger.rules.types import Admission, Assignment, Selected, Unit

DEFAULTS = {"discount": 1.0, "min_evidence": 0}
HELD = Assignment(injected=True, probability=1.0, draw="fixed")
"""A run is given the skill without a draw, and so is no evidence on it."""


def goes_first(seed: int, step: int, pair: str, skill: str) -> bool:
    """Each skill has a coin of its own. Halves of equal size would tie one skill's place to the others'."""
    return keyed_uniform(seed, step, pair, skill) < 0.5


def mirrored(is_given: bool) -> Assignment:
    return Assignment(is_given, 0.5, "mirrored")


def assign(unit: Unit, selected: Selected, level: Level, settings: Settings) -> Assignment:
    """The runs of the pair "p7" are "p7.0" and "p7.1", and exactly one of them gets the skill."""
    if unit.ungrouped:
        return assign_independently(unit, selected, level, settings)
    if selected.proven:
        return HELD
    pair, _, place = unit.episode.rpartition(".")
    return mirrored(goes_first(unit.seed, unit.step, pair, selected.skill) == (place == "0"))


def allocations(skill: str, benched: bool, verdict: Verdict) -> list[Selected]:
    """Any skill may be held, as the confirmation gives every skill to some runs."""
    return [Selected(skill, 0.0, 0.0, proven=is_held) for is_held in (False, True)]


def is_settled(verdict: Verdict, useful_gain: float) -> bool:
    """A skill stays in the draw a little beyond its verdict, so that its interval says more than the sign."""
    low, high = verdict.interval
    return verdict.finding == "negligible" or low >= useful_gain or high <= -useful_gain


def _no_tests(admitted: int | None, nearest: float | None, settings: Settings) -> dict[str, Condition]:
    return {}


EVERY_SKILL = Admission("trial", _no_tests)
"""Two skills that say the same are both tested."""
