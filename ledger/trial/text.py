"""A trial's plan and results, for a terminal and for a pull request."""

import re
from collections import Counter
from collections.abc import Iterator

from ledger.common.console import printable
from ledger.common.text import counted, table
from ledger.core.verdicts import Finding
from ledger.trial.analysis import SetComparison
from ledger.trial.plan import Plan, budget_to_confirm
from ledger.trial.results import Advice, TestedSkill, TrialResults

_COSTS = ("tokens", "cost", "seconds")
_STOPS = {
    "decided": "every skill has a verdict",
    "runs": "it reached the limit on runs",
    "time": "it reached the limit on time",
    "cost": "it reached the limit on cost",
}
_ROLES: dict[Advice | None, str] = {
    "keep as a stand-in": "looks needless beside skills that are dropped, but helps without them.",
    "keep as a partner": "looks needless on average, but helps beside a skill that is kept.",
}
_VERBS: dict[Finding, tuple[str, str]] = {
    "helps": ("helps", "help"),
    "harms": ("harms", "harm"),
    "negligible": ("is negligible", "are negligible"),
    "undecided": ("is undecided", "are undecided"),
}
_MEANING = (
    "An effect is in points out of 100, averaged over the tasks and the other skills that were present.\n"
    "A figure after ± is one standard error."
)


def plan_as_text(plan: Plan) -> str:
    parts = counted(plan.pairs, "pair")
    if plan.confirmation_runs:
        parts += f", and {plan.confirmation_runs:,} runs in reserve to confirm the set to keep"
    if plan.detectable is None:
        reach = (
            "Warning: this budget is too small to decide anything. Even a skill that settles every task "
            f"needs {plan.runs_for_any_verdict:,} runs."
        )
    else:
        points = round(100 * plan.detectable)
        reach = f"That can show an effect of about {points} points, or less if scores are steady."
    return (
        f"Plan: {counted(plan.skills, 'skill')} on {counted(plan.tasks, 'task')}, "
        f"in at most {plan.max_runs:,} runs: {parts}.\n"
        f"{reach} An effect of 15 points takes about {round(plan.runs_for_15_points, -1):,} runs."
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return counted(max(round(seconds), 1), "second")
    return counted(round(seconds / 60), "minute") if seconds < 7_200 else f"{seconds / 3_600:,.1f} hours"


def effect_in_points(effect: float | None, interval: tuple[float, float]) -> str:
    if effect is None:
        return "not measured"
    return f"{_points(effect)} points ({_points(interval[0])} to {_points(interval[1])})"


def results_as_text(results: TrialResults) -> str:
    """The answer comes first, then the evidence for it."""
    metric = _cost_metric(results)
    rows = [[each.id, *_cells(each, metric), each.advice or ""] for each in results.skills]
    header = ["skill", "verdict", "effect", "95% interval", f"added {metric}", "decided after", "advice"]
    paragraphs = [
        "\n".join(map(printable, [_tally(results), *_answer(results)])),
        table(header, rows),
        _MEANING,
        "\n".join(map(printable, _remarks(results))),
        _spent(results),
    ]
    return "\n\n".join(filter(None, paragraphs))


def trial_findings(results: TrialResults) -> list[str]:
    """Sentences on what the verdicts leave out. They hold the skills' names as they are."""
    return [*_answer(results), *_remarks(results)]


def results_as_markdown(results: TrialResults) -> str:
    metric, found = _cost_metric(results), len(results.regressions)
    header = [
        "Skill",
        "Change",
        "Verdict",
        "Effect",
        "95% interval",
        f"Added {metric}",
        "Decided after",
    ]
    rows = [[_code(each.id), each.change or "", *_cells(each, metric)] for each in results.skills]
    notes = [
        f"Each change is compared with commit {(results.against or '')[:12]}. {_MEANING}",
        *(
            f"{' and '.join(map(_code, each.skills))} {_together(each.effect)}"
            for each in results.interactions
        ),
        *(f"**Warning:** {each}" for each in results.warnings),
        _spent(results),
    ]
    lines = "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
    title = f"### Skills: {counted(found, 'regression') if found else 'no regression was shown'}"
    return "\n\n".join([title, lines, *notes])


def _tally(results: TrialResults) -> str:
    found = Counter(each.verdict for each in results.skills)
    if found.keys() <= {"undecided"}:
        return "No skill has a verdict yet, so none is known to help or to harm."
    parts = [f"{found[name]:,} {verbs[found[name] > 1]}" for name, verbs in _VERBS.items() if found[name]]
    listed = " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
    return f"Of {counted(len(results.skills), 'skill')}, {listed}."


def _answer(results: TrialResults) -> Iterator[str]:
    yield from (f"Warning: {each}" for each in results.warnings)
    if results.keep is None:
        found = ", ".join(results.regressions) or "none was shown"
        yield f"Regressions since commit {(results.against or '')[:12]}: {found}."
        return
    kept = ", ".join(results.keep) or "none"
    yield f"Keep {len(results.keep)} of {counted(len(results.skills), 'skill')}: {kept}."
    if dropped := [each.id for each in results.skills if each.advice == "drop"]:
        yield f"Drop {len(dropped)}: {', '.join(sorted(dropped))}."


def _remarks(results: TrialResults) -> Iterator[str]:
    yield from (f"{' and '.join(each.skills)} {_together(each.effect)}" for each in results.interactions)
    yield from (f"{each.id} {_ROLES[each.advice]}" for each in results.skills if each.advice in _ROLES)
    if results.keep is not None:
        yield from _confirmed(results)


def _points(share: float) -> str:
    return f"{round(100 * share, 1) + 0.0:+.1f}"


def _cost_metric(results: TrialResults) -> str:
    return next((name for name in _COSTS if name in results.totals), _COSTS[-1])


def _cells(skill: TestedSkill, metric: str) -> list[str]:
    cost, (low, high) = skill.metrics.get(metric), skill.interval
    if cost and cost.effect_se is not None:
        places = 0 if metric == "tokens" else 4 if metric == "cost" else 2
        added = f"{round(cost.effect, places) + 0.0:+,.{places}f} ± {cost.effect_se:,.{places}f}"
    else:
        added = ""
    measured = (
        ["", ""] if skill.effect is None else [_points(skill.effect), f"{_points(low)} to {_points(high)}"]
    )
    return [
        skill.verdict,
        *measured,
        added,
        counted(skill.decided_after, "run") if skill.decided_after else "",
    ]


def _together(effect: float) -> str:
    direction = "more" if effect > 0 else "less"
    return f"interact: each adds {abs(100 * effect):.0f} points {direction} beside the other."


def _confirmed(results: TrialResults) -> Iterator[str]:
    def line(other: str, found: SetComparison) -> str:
        gain = effect_in_points(found.kept - found.other, found.interval)
        return f"It scored {found.kept:.0%}, against {found.other:.0%} with {other}: {gain}, {found.verdict}."

    if not (confirmation := results.confirmation):
        yield "The set to keep has not been tried on fresh runs."
        if results.plan and results.plan.confirmation_runs:
            yield "The runs in reserve for that were too few to reach a verdict, so they were not spent."
        if results.plan and results.plan.max_runs < (enough := budget_to_confirm(0.3)):
            yield f"With --max-runs {enough}, fresh runs could show a steady gain of 30 points."
        return
    yield f"The set to keep was tried on {counted(confirmation.runs, 'fresh run')}."
    if confirmation.against_all:
        yield line("all the skills", confirmation.against_all)
        if confirmation.against_all.verdict == "harms":
            yield "The skills to drop do some good together, so drop them one at a time."
    if confirmation.against_none:
        yield line("no skills", confirmation.against_none)


def _spent(results: TrialResults) -> str:
    spent = f"The trial has {counted(results.runs, 'scored run')}"
    if results.broken:
        spent += f" and {results.broken:,} that broke"
    if "cost" in results.totals:
        spent += f", at a cost of {results.totals['cost']:,.2f}"
    if not results.stopped:
        return f"{spent}."
    more = "" if results.stopped == "decided" else " A higher limit goes on from here."
    return f"{spent}. It stopped because {_STOPS[results.stopped]}.{more}"


def _code(name: str) -> str:
    """A skill's name as a code span, which a pull request cannot read as a link, a mention or markup."""
    plain = re.sub(r"[`|\\<>]", "?", printable(name))
    return f"`{plain}`"
