"""A trial's runs, as its ledger has them: a round is a step, a pair is a group, and a run is an episode."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ledger.state.episodes import EpisodeState, followed
from ledger.state.history import History
from ledger.trial.design import PastPairs

RULES = "trial"
PAIR, CONFIRMATION = "p", "c"
"""What the names of groups begin with."""


class AgentRun(NamedTuple):
    """It is evidence on the skills that were `drawn`. `score` is None until it is over, and if it broke."""

    id: str
    step: int
    task_id: str
    given: frozenset[str]
    drawn: frozenset[str]
    weight: float
    is_over: bool
    score: float | None
    metrics: dict[str, float]

    @classmethod
    def of(cls, state: EpisodeState) -> "AgentRun":
        begun, report, score = state.begun, state.report, None
        if report and state.is_finished:
            score = float(report.outcome is True) if report.score is None else report.score
        given = frozenset(each.skill for each in state.assignments if each.injected)
        drawn = frozenset(each.skill for each in state.assignments if each.draw == "mirrored")
        weight = min((each.weight for each in state.assignments), default=1.0)
        metrics = (report.metrics if report else None) or {}
        return cls(
            begun.episode,
            state.step,
            begun.task_id or "",
            given,
            drawn,
            weight,
            state.is_over,
            score,
            metrics,
        )


def read_runs(history: History) -> Iterator[AgentRun]:
    """All that were begun, in that order."""
    for step in range(1, history.last_step + 2):
        yield from map(AgentRun.of, followed(lambda key: None, step, history.facts_of(step)).values())


def groups_of(runs: Iterable[AgentRun], kind: str) -> list[list[AgentRun]]:
    groups: dict[str, list[AgentRun]] = {}
    for run in runs:
        if run.id.startswith(kind):
            groups.setdefault(run.id.partition(".")[0], []).append(run)
    return [*groups.values()]


def as_pairs(runs: Iterable[AgentRun], skills: Sequence[str], task_places: Mapping[str, int]) -> PastPairs:
    if not (groups := groups_of(runs, PAIR)):
        return PastPairs.none(len(skills))
    return PastPairs(
        np.array([task_places[first.task_id] for first, _ in groups]),
        np.array([first.weight for first, _ in groups]),
        np.array([[[name in run.given for name in skills] for run in group] for group in groups], np.bool_),
        np.array([[run.score for run in group] for group in groups], float),
    )
