"""What a trial found, read from its ledger alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import fsum
from typing import Any, Literal

from ledger.core import events as ev
from ledger.core.verdicts import Finding, Verdict
from ledger.rules.metrics import MetricEffect, metric_effect
from ledger.rules.verdicts import finding
from ledger.state.history import History
from ledger.state.library import Library
from ledger.trial import analysis
from ledger.trial.analysis import Role, SetComparison
from ledger.trial.design import PastPairs
from ledger.trial.plan import Plan
from ledger.trial.runs import CONFIRMATION, AgentRun, as_pairs, groups_of, read_runs
from ledger.trial.skills import Change

ALL_EQUAL = 30
"""So many equal results at the start give a warning."""

Stop = Literal["decided", "runs", "time", "cost"]
Advice = Literal["keep", "keep for now", "keep as a stand-in", "keep as a partner", "drop", "held back"]


@dataclass(frozen=True)
class TestedSkill:
    """`runs` had it in the draw, and `decided_after` counts all the trial's runs up to its verdict.

    `metrics` has, for each, what the skill adds to it. With a `change`, every figure is that change's.
    """

    id: str
    verdict: Finding
    effect: float | None
    interval: tuple[float, float]
    runs: int
    decided_after: int | None
    metrics: dict[str, MetricEffect]
    advice: Advice | None
    change: Change | None


@dataclass(frozen=True)
class SkillInteraction:
    """Each adds `effect` more where the other is present than where it is absent."""

    skills: tuple[str, str]
    effect: float


@dataclass(frozen=True)
class Confirmation:
    """A comparison is None where the set to keep is that other set."""

    runs: int
    against_all: SetComparison | None
    against_none: SetComparison | None

    @property
    def is_decided(self) -> bool:
        return all(each.verdict != "undecided" for each in (self.against_all, self.against_none) if each)


@dataclass(frozen=True)
class TrialResults:
    """`runs` were scored, and `totals` are the sums of their metrics. `against` is a commit.

    Only the command that made the runs knows its `plan`, and why it `stopped`.
    """

    runs: int
    broken: int
    totals: dict[str, float]
    skills: list[TestedSkill]
    interactions: list[SkillInteraction]
    keep: list[str] | None
    confirmation: Confirmation | None
    against: str | None
    regressions: list[str]
    warnings: list[str]
    plan: Plan | None = None
    stopped: Stop | None = None

    @classmethod
    def of_no_change(cls, commit: str | None) -> "TrialResults":
        return cls(0, 0, {}, [], [], None, None, commit, [], [])


def read_results(history: History) -> TrialResults:
    """Of a ledger whose rules are the trial's."""
    return results_of(history, history.library(), [*read_runs(history)])


def results_of(history: History, library: Library, runs: Sequence[AgentRun]) -> TrialResults:
    assert library.run is not None
    names, useful_gain, against = (
        [*library.members],
        library.rules.settings.useful_gain,
        library.run.notes.get("against"),
    )
    scored, closed = (
        [run for run in runs if run.score is not None],
        [run for run in runs if run.step <= library.step],
    )
    pairs = as_pairs(
        closed, names, {name: at for at, name in enumerate(sorted({run.task_id for run in runs}))}
    )
    keep, roles = set_to_keep(library, names, pairs)
    changed = history.entries(kinds=[ev.VerdictChanged.kind])
    steps = {each.skill: step for _, step, each in changed if isinstance(each, ev.VerdictChanged)}

    def result(name: str) -> TestedSkill:
        verdict, change = change_verdict(library, name), _change(library, name)
        after = sum(run.step <= steps[name] for run in scored) if verdict.is_decided else None
        advice = None if against else _advice(library, name, keep, roles.get(name))
        known = verdict.finding, verdict.effect, verdict.interval, verdict.episodes
        return TestedSkill(name, *known, after, _metrics(library, name), advice, change)

    skills = [*map(result, names)]
    signs = [-1 if each.change == "deleted" else 1 for each in skills]
    metrics = sorted({name for run in scored for name in run.metrics})
    return TrialResults(
        runs=len(scored),
        broken=sum(run.is_over for run in runs) - len(scored),
        totals={name: round(fsum(run.metrics.get(name, 0) for run in scored), 6) for name in metrics},
        skills=sorted(skills, key=lambda each: -(each.effect or 0)),
        interactions=[
            SkillInteraction((names[first], names[second]), effect * signs[first] * signs[second])
            for first, second, effect in analysis.interactions(pairs, useful_gain)
        ],
        keep=None if against else keep,
        confirmation=confirmation_of(
            closed, frozenset(keep), frozenset(filter(library.may_use, names)), useful_gain
        ),
        against=str(against) if against else None,
        regressions=[each.id for each in skills if each.change and each.verdict == "harms"],
        warnings=[warning] if (warning := equal_results(runs)) else [],
    )


def set_to_keep(
    library: Library, names: Sequence[str], pairs: PastPairs
) -> tuple[list[str], dict[str, Role]]:
    """And the role of each that is kept though it looks needless."""
    verdicts = [library.members[name].verdict if library.may_use(name) else None for name in names]
    keep, roles = analysis.to_keep(pairs, verdicts, library.rules.settings.useful_gain)
    return [names[at] for at in keep], {names[at]: role for at, role in roles.items()}


def confirmation_of(
    runs: Sequence[AgentRun], keep: frozenset[str], everything: frozenset[str], useful_gain: float
) -> Confirmation | None:
    """Only of this very set. A trial that went on may have confirmed another before."""
    groups = [group for group in groups_of(runs, CONFIRMATION) if group[0].given == keep]

    def against(other: frozenset[str]) -> SetComparison | None:
        scores = [
            (kept.score, run.score)
            for kept, *rest in groups
            for run in rest
            if run.given == other and kept.score is not None and run.score is not None
        ]
        return analysis.compare(scores, useful_gain) if scores else None

    found = Confirmation(sum(map(len, groups)), against(everything), against(frozenset()))
    return found if found.against_all or found.against_none else None


def change_verdict(library: Library, name: str) -> Verdict:
    """The ledger judges a deleted skill as any other, so the verdict on its deletion is the opposite."""
    verdict = library.members[name].verdict
    if _change(library, name) != "deleted" or verdict.effect is None:
        return verdict
    interval = 0.0 - verdict.interval[1], 0.0 - verdict.interval[0]
    found = finding(interval, library.rules.settings.useful_gain)
    return replace(verdict, finding=found, interval=interval, effect=0.0 - verdict.effect)


def equal_results(runs: Sequence[AgentRun]) -> str | None:
    scores = [run.score for run in runs if run.score is not None]
    if len(scores) < ALL_EQUAL or len(set(scores)) > 1:
        return None
    return (
        f"all {len(scores):,} runs had the same score, {scores[0]:g}. Unless the tasks are too easy or "
        f"too hard, the agent or the grader is at fault. `replay episode RUN {runs[0].id}` shows a run."
    )


def _change(library: Library, name: str) -> Change | None:
    changes: Any = library.run.notes.get("changes", {}) if library.run else {}
    change: Change | None = changes.get(name)
    return change


def _metrics(library: Library, name: str) -> dict[str, MetricEffect]:
    effects = {metric: metric_effect(sums) for metric, sums in library.members[name].metrics.items()}
    if _change(library, name) != "deleted":
        return effects
    return {
        metric: replace(each, without=each.without + each.effect, effect=-each.effect)
        for metric, each in effects.items()
    }


def _advice(library: Library, name: str, keep: Sequence[str], role: Role | None) -> Advice:
    if name not in keep:
        return "drop" if library.may_use(name) else "held back"
    if role:
        return "keep as a stand-in" if role == "stand-in" else "keep as a partner"
    return "keep" if library.members[name].verdict.finding == "helps" else "keep for now"
