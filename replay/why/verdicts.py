"""A skill's verdict in words: the present one, those that went before, and those by family."""

from collections.abc import Iterator

from ledger.common.text import counted
from replay.state.verdicts import (
    PAST_TENSE,
    VerdictState,
    amount,
    costs_in_words,
    effect_in_words,
    extent_in_words,
    past_in_words,
    span_in_words,
)
from replay.why.layout import Section, Table
from replay.why.results import VerdictChange, Why

_PRESENT = {
    "helps": "It helps.",
    "harms": "It harms.",
    "negligible": "Its effect is negligible, so it can go.",
    "undecided": "It is undecided.",
}
_DELETIONS = {
    "helps": "that is a regression, as it helps",
    "harms": "that is a gain, as it harms",
    "negligible": "its effect is negligible",
    "undecided": "its effect is undecided",
}
_REACHED = {"helps": "to help", "harms": "to harm", "negligible": "to be negligible"}
_LAPSES = {
    "stale": "no recent evidence confirmed it",
    "policy": "another version of the policy plays",
    "change": "recent episodes contradict it",
    None: "the evidence started anew when the ledger was upgraded",
}


def verdict_in_words(why: Why) -> str:
    """Nothing for a rejected skill, or under rules that give no verdicts."""
    return " ".join(_sentences(why)) if why.measures == "skill" and why.admitted is not None else ""


def _sentences(why: Why) -> Iterator[str]:
    yield _finding(why)
    subject = f"In place of {why.against}, it" if why.against else "It"
    if why.span:
        tense = "changes" if why.is_in_use else "changed"
        judged = "the score" if why.graded else "success"
        span = span_in_words(why.span, why.trial)
        yield f"{subject} {tense} {judged} by {effect_in_words(why)}, over {span}."
    for verdict in ("helps", "harms"):
        if verdict != why.verdict and (names := why.families_with(verdict)):
            yield f"{subject} {verdict if why.is_in_use else PAST_TENSE[verdict]} in {', '.join(names)}."
    if costs := costs_in_words(why.metrics):
        yield f"Its cost in each {why.unit} is {costs}."
    if why.lapsed and not why.lapsed.against and why.lapsed.verdict != why.verdict:
        yield f"It {past_in_words(why.lapsed)}."
    if why.episodes_needed:
        more = counted(why.episodes_needed, f"more {why.unit}")
        yield f"A verdict needs about {more} that select it, if they are like those so far."


def _finding(why: Why) -> str:
    if why.against:
        return f"It {'is' if why.exited is None else 'was'} an edit on trial against {why.against}."
    if why.change == "edited":
        verdict = why.verdict if why.verdict in ("helps", "harms") else f"is {why.verdict}"
        return f"Its edit, compared with the old text, {verdict}."
    if why.change == "deleted":
        return f"It was deleted, and {_DELETIONS[why.verdict]}. The figures are those of having it."
    if why.is_in_use and why.verdict == "negligible" and why.families_with("helps"):
        return "Its effect is negligible on average."
    if why.is_in_use and why.verdict == "negligible" and why.trial:
        return "Its effect is negligible beside the other skills, one of which may stand in for it."
    if why.is_in_use:
        return _PRESENT[why.verdict]
    if why.verdict == "undecided":
        return _PRESENT[why.verdict] if why.exited is None else "It was undecided when it left."
    return f"When it was last in use, it {PAST_TENSE[why.verdict]}."


def history(why: Why) -> Section:
    def when(change: VerdictChange) -> str:
        if why.trial and change.span:
            return f"After {extent_in_words(change.span, why.trial)}"
        return f"At step {change.step}"

    changes = [f"{when(change)}, {' Then '.join(_changed(change))}" for change in why.verdicts]
    return Section("Its verdicts", changes)


def _changed(change: VerdictChange) -> Iterator[str]:
    if change.ended and (change.lapse or change.verdict == "undecided"):
        yield f"the verdict lapsed, as {_LAPSES[change.lapse]}: it {past_in_words(change.ended)}."
    if change.verdict != "undecided":
        compared = f", compared with {change.against}" if change.against else ""
        yield f"it was found {_REACHED[change.verdict]}{compared}: {effect_in_words(change)}."


def families(why: Why) -> Section:
    rows = [[name[:40], *_family_row(each)] for name, each in why.families.items()]
    table = Table(["family", "verdict", "effect (interval)", f"{why.unit}s"], rows)
    return Section("By family", [table] if rows else [])


def _family_row(state: VerdictState) -> list[str]:
    return [state.verdict, effect_in_words(state), f"{state.span.episodes:,}" if state.span else ""]


def metrics(why: Why) -> Section:
    rows = [
        [
            name[:40],
            amount(each.without),
            amount(each.effect, "+") + ("" if each.effect_se is None else f" ± {amount(each.effect_se)}"),
            f"{each.episodes:,}",
        ]
        for name, each in why.metrics.items()
    ]
    table = Table(["metric", "without it", "change with it", f"{why.unit}s"], rows)
    return Section(
        "Its effect on each metric, over its whole life, ± one standard error", [table] if rows else []
    )
