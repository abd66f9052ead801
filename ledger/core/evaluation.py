"""From evaluated episodes to scores. An episode that could not be played is counted apart, not as a loss."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ledger.core.events import EpisodeEvaluated, EpisodeUnplayed, Mode

Result = EpisodeEvaluated | EpisodeUnplayed


@dataclass(frozen=True)
class SuccessRate:
    """`success` is the share of played episodes that were won: AppWorld's task goal completion."""

    played: int
    won: int
    unplayed: int
    success: float | None


@dataclass(frozen=True)
class SplitScore:
    """`scenario_success` is the share of scenarios with every task won: scenario goal completion.

    `mean_score` is given if any episode had a score. One that had none counts by its success.
    """

    split: str
    mode: Mode
    overall: SuccessRate
    families: dict[str, SuccessRate]
    scenario_success: float | None
    unplayed_tasks: list[str]
    mean_score: float | None


def counted_results(results: Iterable[Result]) -> list[Result]:
    """The results, with each unplayed episode once, and without those that were played later."""
    played, unplayed = [], {}
    for result in results:
        if isinstance(result, EpisodeEvaluated):
            played.append(result)
        else:
            unplayed[_identity(result)] = result
    made_good = set(map(_identity, played))
    return [*played, *(result for identity, result in unplayed.items() if identity not in made_good)]


def success_rate(results: Sequence[Result]) -> SuccessRate:
    outcomes = [result.success for result in results if isinstance(result, EpisodeEvaluated)]
    return SuccessRate(len(outcomes), sum(outcomes), len(results) - len(outcomes), _mean(outcomes))


def scenario_outcomes(results: Iterable[Result]) -> dict[tuple[str, int], bool]:
    """Whether each repeat of each scenario was won whole. One that was not played whole is left out."""
    scenarios = defaultdict(list)
    for result in results:
        if result.scenario:
            scenarios[result.scenario, result.repeat].append(result)
    scores = {key: success_rate(members) for key, members in scenarios.items()}
    return {key: each.won == each.played for key, each in scores.items() if not each.unplayed}


def split_scores(results: Iterable[Result]) -> list[SplitScore]:
    """The results of one evaluation, or of one step's validation, by split and mode."""
    parts: dict[tuple[str, Mode], list[Result]] = defaultdict(list)
    for result in counted_results(results):
        parts[result.split, result.mode].append(result)
    return [_split_score(split, mode, members) for (split, mode), members in sorted(parts.items())]


def _split_score(split: str, mode: Mode, results: Sequence[Result]) -> SplitScore:
    families = sorted({result.family for result in results if result.family})
    return SplitScore(
        split,
        mode,
        success_rate(results),
        {
            family: success_rate([result for result in results if result.family == family])
            for family in families
        },
        _mean(list(scenario_outcomes(results).values())),
        sorted({result.task_id or "" for result in results if isinstance(result, EpisodeUnplayed)}),
        _mean_score([result for result in results if isinstance(result, EpisodeEvaluated)]),
    )


def _mean_score(played: Sequence[EpisodeEvaluated]) -> float | None:
    if all(each.score is None for each in played):
        return None
    return fmean(each.success if each.score is None else each.score for each in played)


def _identity(result: Result) -> tuple[object, ...]:
    return result.evaluation, result.step, result.split, result.mode, result.task_id, result.repeat


def _mean(outcomes: Sequence[bool]) -> float | None:
    return fmean(outcomes) if outcomes else None
