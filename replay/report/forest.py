"""The forest plot at the top of the report. It is a table, so that it reads without a script or a pointer."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import ceil

from ledger.common.console import printable
from replay.overview.answer import BEST_MEASURED, some_of
from replay.overview.findings import headings
from replay.overview.summary import Summary
from replay.state.skills import SkillState
from replay.state.verdicts import (
    amount,
    clear_effects,
    costs_in_words,
    effect_in_words,
    span_in_words,
    unit_of,
)

MOST_DECIDED = 15


@dataclass(frozen=True)
class ForestRow:
    """`low`, `effect` and `high` are places on the axis, and `cost` a length, in per cent of the width."""

    id: str
    title: str
    remark: str
    figures: str
    span: str
    low: float
    effect: float
    high: float
    costs: str
    cost: float


@dataclass(frozen=True)
class ForestGroup:
    key: str
    heading: str
    rows: list[ForestRow]
    more: int


@dataclass(frozen=True)
class Forest:
    """The axis runs from -`reach` to `reach`. `metric` is the one that has bars, if any is clearly moved."""

    reach: float
    negligible: float
    metric: str | None
    groups: list[ForestGroup]


def forest(summary: Summary) -> Forest:
    titles = headings(summary) | {"undecided": "These are undecided"}
    lists: dict[str, list[SkillState]] = {key: getattr(summary.verdicts, key) for key in titles}
    shown = {
        key: [skill for skill in skills if skill.span][
            : BEST_MEASURED if key == "undecided" else MOST_DECIDED
        ]
        for key, skills in lists.items()
    }
    skills = [skill for each in shown.values() for skill in each]
    reach, metric = _reach(skills, summary.settings.useful_gain), _main_metric(skills)
    largest = max((abs(_cost(skill, metric)) for skill in skills), default=0) or 1
    groups = [
        ForestGroup(
            key,
            titles[key],
            [
                _row(skill, reach, 100 * abs(_cost(skill, metric)) / largest, summary.is_trial)
                for skill in each
            ],
            more=len(lists[key]) - len(each),
        )
        for key, each in shown.items()
        if each
    ]
    return Forest(reach, _placed(-summary.settings.useful_gain, reach), metric, groups)


def _reach(skills: Sequence[SkillState], useful_gain: float) -> float:
    """A young skill's interval is nearly -1 to 1, and is cut off so that it does not squeeze the others."""
    decided = [skill for skill in skills if skill.verdict != "undecided"] or skills
    ends = [2 * useful_gain, *(end for skill in decided for end in skill.interval)]
    return min(ceil(11 * max(map(abs, [*ends, *(skill.effect or 0 for skill in skills)]))) / 10, 1.0)


def _main_metric(skills: Sequence[SkillState]) -> str | None:
    moved = Counter(name for skill in skills for name in clear_effects(skill.metrics))
    return max(moved, key=lambda name: (moved[name], name == "tokens"), default=None)


def _cost(skill: SkillState, metric: str | None) -> float:
    found = clear_effects(skill.metrics).get(metric or "")
    return found.effect if found else 0.0


def _row(skill: SkillState, reach: float, cost: float, trial: bool) -> ForestRow:
    assert skill.span is not None and skill.effect is not None
    low, high = skill.interval
    return ForestRow(
        id=skill.id,
        title=printable(skill.shown_title)[:200],
        remark=printable(" · ".join(_remarks(skill, trial))),
        figures=effect_in_words(skill).replace("-", "\N{MINUS SIGN}"),
        span=span_in_words(skill.span, trial),
        low=_placed(low, reach),
        effect=_placed(skill.effect, reach),
        high=_placed(high, reach),
        costs=costs_in_words(skill.metrics, most=3) or ("none that is clear" if skill.metrics else ""),
        cost=round(cost, 1),
    )


def _remarks(skill: SkillState, trial: bool) -> Iterator[str]:
    if skill.id != skill.title:
        yield skill.id
    if skill.exited is not None:
        yield f"{skill.status} at step {skill.exited}"
    if skill.status == "benched":
        yield "tried less often"
    for verdict in ("helps", "harms"):
        if verdict != skill.verdict and (families := skill.families_with(verdict)):
            yield f"{verdict} in {some_of(families)}"
    if skill.verdict == "undecided" and skill.helped_until:
        yield f"helped until step {skill.helped_until}"
    if skill.episodes_needed:
        yield f"needs about {amount(skill.episodes_needed)} more {unit_of(trial)}s"


def _placed(effect: float, reach: float) -> float:
    return round(min(max(50 + 50 * effect / reach, 0), 100), 2)
