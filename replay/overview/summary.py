"""A run on one screen, as data."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ledger import Settings
from ledger.core import events as ev
from ledger.core.evaluation import Result, split_scores
from ledger.state.history import History
from ledger.state.library import Library
from ledger.state.verdicts import is_derived, judged_library
from replay.overview.answer import SkillsByVerdict, by_verdict
from replay.overview.costs import total_cost
from replay.overview.trial import TrialFindings, read_trial
from replay.state.skills import ADVICE, STATUSES, SkillState, skill_states
from replay.state.waiting import Waiting, waiting

RunKind = Literal["training", "trial", "traffic", "other"]

_SHOWN = 3


@dataclass(frozen=True, slots=True)
class Parent:
    """The run that this one is a branch of."""

    id: str
    step: int
    head: str


@dataclass(frozen=True)
class RecentRate:
    """The mean score over some steps, which is the rate of success where no episode has a score."""

    first_step: int
    last_step: int
    rate: float


@dataclass(frozen=True)
class LatestEvaluation:
    """A validation has no `label`."""

    label: str | None
    split: str
    mode: ev.Mode
    step: int
    episodes: int
    successes: int
    unplayed: int
    finished: bool


@dataclass(frozen=True)
class Summary:
    """`derived` says that the run recorded no verdicts, and that they were derived from its episodes.

    `open_episodes` have begun in the step that has not closed.
    """

    verdicts: SkillsByVerdict
    trial: TrialFindings | None
    derived: bool
    kind: RunKind
    simulated: bool
    rules: str
    settings: Settings
    seed: int
    embedder: str | None
    measures: str | None
    policy: str | None
    environment: str | None
    head: str
    steps: int
    episodes: int
    assignments: int
    uncounted_assignments: int
    graded: bool
    early_success: RecentRate | None
    late_success: RecentRate | None
    proposed: int
    counts: dict[str, int]
    advised: dict[str, int]
    helpful: int
    most_helpful: list[SkillState]
    most_harmful: list[SkillState]
    evaluations: list[LatestEvaluation]
    cost: ev.CostRecorded | None
    unfinished_episodes: int
    waiting: Waiting | None
    open_episodes: int
    failed_reflections: int
    acts: int
    steps_set_aside: int
    parent: Parent | None

    @property
    def is_trial(self) -> bool:
        return self.kind == "trial"

    @property
    def negligible_can_go(self) -> bool:
        """Not where a verdict is on a change, nor where a trial keeps one, as it stands in for another."""
        negligible = {skill.id for skill in self.verdicts.negligible}
        return not (self.trial and (self.trial.changes or negligible.intersection(self.trial.keep)))


def summary(history: History) -> Summary:
    library = judged_library(history)
    run = library.run
    assert run is not None
    closings = [event for _, event in history.all_of(ev.StepClosed)]
    played = [closed for closed in closings if closed.episodes]
    window = max(1, min(10, len(played) // 10))
    skills = skill_states(history, library)
    found = by_verdict(skills)
    advised = Counter(fate for skill in library.members.values() for fate in skill.advised)
    counts = Counter(skill.status for skill in skills) + Counter(rejected=len(library.rejected))
    policy, environment = (run.config.get(key) for key in ("policy.model", "environment.name"))
    begun = history.facts_of(library.step + 1, [ev.EpisodeBegun.kind])
    ungrouped = any(isinstance(each, ev.EpisodeBegun) and not each.group for each in begun)
    kind = _kind(library, run, ungrouped)
    parents = [Parent(each.parent, each.step, each.head) for _, each in history.all_of(ev.RunBranched)]
    return Summary(
        verdicts=found,
        trial=read_trial(history, library) if kind == "trial" else None,
        derived=is_derived(history, library.step),
        kind=kind,
        simulated=bool(run.notes.get("simulated")),
        rules=run.rules,
        settings=run.settings,
        seed=run.seed,
        embedder=run.embedder,
        measures=library.rules.measures,
        policy=None if policy is None else str(policy),
        environment=None if environment is None else str(environment),
        head=history.head.hash,
        steps=library.step,
        episodes=library.episodes,
        assignments=sum(closed.assignments for closed in closings),
        uncounted_assignments=sum(closed.uncounted for closed in closings),
        graded=any(closed.total_score is not None for closed in closings),
        early_success=_rate(played[:window]),
        late_success=_rate(played[-window:]),
        proposed=library.proposals,
        counts={status: counts[status] for status in STATUSES},
        advised={fate: advised[fate] for fate in ADVICE},
        helpful=len(found.helps),
        most_helpful=found.helps[:_SHOWN],
        most_harmful=[*found.harms, *found.harmed, *found.removed][:_SHOWN],
        evaluations=_latest_evaluations(history),
        cost=total_cost(history),
        unfinished_episodes=len(history.all_of(ev.EpisodeUnfinished)),
        waiting=waiting(history, library),
        open_episodes=len(begun),
        failed_reflections=len(history.all_of(ev.ReflectionFailed)),
        acts=len(history.all_of(ev.OperatorActed)),
        parent=parents[-1] if parents else None,
        steps_set_aside=sum(
            mark.last_step - mark.first_step + 1 for mark in history.set_aside.values() if not mark.spans
        ),
    )


def _kind(library: Library, run: ev.RunStarted, has_open_traffic: bool) -> RunKind:
    """Groups that came through the API or a log need not be from training, so they are not called that."""
    if library.rules.stationary:
        return "trial"
    if library.has_traffic or has_open_traffic:
        return "traffic"
    return "training" if {"policy.model", "environment.name"} & run.config.keys() else "other"


def total_score(closed: ev.StepClosed) -> float:
    return closed.successes if closed.total_score is None else closed.total_score


def _rate(closings: Sequence[ev.StepClosed]) -> RecentRate | None:
    if not closings:
        return None
    rate = sum(map(total_score, closings)) / sum(closed.episodes for closed in closings)
    return RecentRate(closings[0].step, closings[-1].step, rate)


def _latest_evaluations(history: History) -> list[LatestEvaluation]:
    """Each split's last validation, and then every evaluation."""
    declared = [terms for _, terms in history.all_of(ev.EvaluationStarted)]
    labels = {terms.name: terms.label for terms in declared}
    due: dict[tuple[str | None, str], int] = {(t.name, t.split): t.tasks * t.repeats for t in declared}
    parts: defaultdict[tuple[str | None, int], list[Result]] = defaultdict(list)
    for result in history.results():
        parts[result.evaluation, result.step].append(result)
    latest = {
        (name, each.split, each.mode): LatestEvaluation(
            label=labels.get(name or ""),
            split=each.split,
            mode=each.mode,
            step=step,
            episodes=each.overall.played,
            successes=each.overall.won,
            unplayed=each.overall.unplayed,
            finished=each.overall.played + each.overall.unplayed >= due.get((name, each.split), 0),
        )
        for name, step in sorted(parts, key=lambda key: (key[0] is not None, key[1]))
        for each in split_scores(parts[name, step])
    }
    return list(latest.values())
