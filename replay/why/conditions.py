"""A rule's conditions, in words."""

from collections.abc import Iterable

from ledger.core.events import Condition
from ledger.core.settings import Settings
from replay.why.layout import Checklist, ChecklistItem

_UNAIDED = "success without it - {confidence} standard errors"
_QUANTITIES = {
    "evidence": ("comparisons so far", ""),
    "recent_comparisons": ("comparisons, discounted for age", ""),
    "utility": ("utility", ""),
    "utility_upper_bound": ("utility + {confidence} standard errors", ""),
    "effect_upper_bound": ("the most that its effect can be", ""),
    "verdict_upper_bound": ("the most that it can be by the stricter test of a verdict", ""),
    "verdict_lower_bound": ("the least that it can be by the test of a verdict", ""),
    "difference_lower_bound": ("the least that the edit can add to the old version", ""),
    "difference_upper_bound": ("the most that the edit can add to the old version", ""),
    "z_score": ("its posterior z-score", ""),
    # Version 1 of the calibrated rules recorded these three.
    "case_for_harm": ("the e-value for harm", " (1 / error_rate)"),
    "case_against_use": ("the e-value against a useful gain", " (1 / error_rate)"),
    "showing": ("its posterior z-score", ""),
    "mastery_over_minimum": (_UNAIDED, " (min_mastery)"),
    "mastery_over_baseline": (_UNAIDED, " (its family's baseline)"),
    "pool_size": ("skills in its pool", " (capacity)"),
    "admitted_this_step": ("skills admitted before it in that step", " (the cap)"),
    "age": ("steps since its admission", ""),
    "steps_since_pruning": ("steps since pruning was last due", ""),
    "similarity": ("similarity to the nearest skill", ""),
}
_RELATIONS = {"<": "below", "<=": "at most", ">=": "at least", ">": "above"}
_E_VALUE = "An e-value is evidence against a claim that stays valid however often you look."
_Z_SCORE = (
    "The posterior z-score is its estimated effect in standard deviations, drawn towards 0 while evidence is "
    "thin."
)
_GLOSSES = {
    "effect_upper_bound": "The most that its effect can be is the upper end of a confidence sequence at "
    "error_rate, for this skill alone.",
    "case_for_harm": _E_VALUE,
    "case_against_use": _E_VALUE,
    "z_score": _Z_SCORE,
    "showing": _Z_SCORE,
}


def checklist(lead: str, conditions: Iterable[Condition], settings: Settings) -> Checklist:
    return Checklist(lead, [_check(each, settings) for each in conditions])


def _check(condition: Condition, settings: Settings) -> ChecklistItem:
    name, source = _QUANTITIES.get(condition.quantity, (condition.quantity, ""))
    value, threshold = _distinct(condition.value, condition.threshold)
    name = name.replace("{confidence}", f"{settings.confidence:g}")
    return ChecklistItem(
        condition.holds, f"{name}: {value}, needs {_RELATIONS[condition.relation]} {threshold}{source}"
    )


def glosses(conditions: Iterable[Condition]) -> list[str]:
    """A sentence on each of their quantities whose name does not explain it."""
    used = {condition.quantity for condition in conditions}
    return [*dict.fromkeys(gloss for name, gloss in _GLOSSES.items() if name in used)]


def _distinct(value: float | None, threshold: float) -> tuple[str, str]:
    """Both numbers, with as many places as it takes to show a setting whole and to tell them apart."""
    least = next((places for places in range(3, 7) if round(threshold, places) == threshold), 3)
    if value is None:
        return "undefined", f"{round(threshold, least):.12g}"
    places = next((n for n in range(least, 10) if round(value, n) != round(threshold, n)), least)
    return f"{round(value, places) + 0:.12g}", f"{round(threshold, places) + 0:.12g}"
