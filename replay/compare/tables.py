"""The figures of a comparison: a table for each environment."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from operator import attrgetter
from statistics import fmean

from ledger.core.evaluation import SplitScore, split_scores
from ledger.core.events import EpisodeEvaluated, Mode
from ledger.errors import LedgerError, suggestion
from replay.compare.differences import Difference, Measure, differences
from replay.compare.intervals import margin
from replay.compare.measurements import ComparedRun, Cost
from replay.compare.rows import MethodRuns, rows_of

_USUAL_BASELINE = "grpo"


@dataclass(frozen=True)
class Rate:
    """The mean of `seeds`, and half the width of its 95% interval."""

    mean: float
    margin: float | None
    seeds: dict[int, float]


@dataclass(frozen=True)
class Cell:
    split: str
    mode: Mode
    success: Rate | None
    scenario_success: Rate | None
    families: dict[str, Rate]
    played: int
    unplayed: int
    score: Rate | None
    """Given where episodes have scores."""


@dataclass(frozen=True)
class Curve:
    """The success in each step's validation, and the mean score where episodes have one."""

    split: str
    mode: Mode
    steps: dict[int, Rate]
    scores: dict[int, Rate]


@dataclass(frozen=True)
class Line:
    label: str
    seeds: list[int]
    from_validation: bool
    cells: list[Cell]
    curves: list[Curve]
    training: Cost | None
    turns_per_episode: float | None
    tokens_per_episode: float | None


@dataclass(frozen=True)
class EnvironmentTable:
    environment: str
    baseline: str
    lines: list[Line]
    differences: list[Difference]


@dataclass(frozen=True)
class RunComparison:
    tables: list[EnvironmentTable]
    notes: list[str]


def compare(
    runs: Sequence[ComparedRun], against: str | None = None, ignored: Collection[str] = ()
) -> RunComparison:
    rows, notes = rows_of(runs, ignored)
    notes = [*(note for run in runs for note in run.notes), *notes]
    if not rows:
        raise LedgerError(f"There is nothing to compare. {notes[0]}")
    labels = [row.label for row in rows]
    if against and against not in labels:
        raise LedgerError(
            f"No row is labelled {against!r}. There are: {'; '.join(labels)}.{suggestion(against, labels)}"
        )
    by_id, tables = {run.id: run for run in runs}, []
    for environment in dict.fromkeys(row.environment for row in rows):
        members = [row for row in rows if row.environment == environment]
        baseline = next((row for row in members if row.label == (against or _USUAL_BASELINE)), members[0])
        lines = [_line(row, by_id) for row in members]
        is_graded = any(cell.score for line in lines for cell in line.cells)
        measures: list[Measure] = ["success", "score"] if is_graded else ["success"]
        paired = [each for kind in measures for row in members for each in differences(row, baseline, kind)]
        tables.append(EnvironmentTable(environment, baseline.label, lines, paired))
    return RunComparison(tables, notes)


def _line(row: MethodRuns, runs: Mapping[str, ComparedRun]) -> Line:
    measurements = row.measurements
    played = [
        result for each in measurements for result in each.results if isinstance(result, EpisodeEvaluated)
    ]
    return Line(
        row.label,
        sorted({each.seed for each in measurements}),
        any(each.is_validation for each in measurements),
        [cell for split in row.splits for cell in _cells(row, split)],
        _curves(row, runs),
        _cost(row, runs),
        _mean(result.turns for result in played),
        _mean(result.tokens for result in played),
    )


def _cells(row: MethodRuns, split: str) -> Iterator[Cell]:
    by_seed = row.splits[split]
    scored = [(seed, score) for seed, each in by_seed.items() for score in split_scores(each.results)]
    for mode in row.modes(split):
        scores = {seed: score for seed, score in scored if score.mode == mode}
        families: dict[str, dict[int, float | None]] = defaultdict(dict)
        for seed, score in scores.items():
            for family, part in score.families.items():
                families[family][seed] = part.success
        yield Cell(
            split,
            mode,
            _rate({seed: score.overall.success for seed, score in scores.items()}),
            _rate({seed: score.scenario_success for seed, score in scores.items()}),
            {family: rate for family in sorted(families) if (rate := _rate(families[family]))},
            sum(score.overall.played for score in scores.values()),
            sum(score.overall.unplayed for score in scores.values()),
            _rate({seed: score.mean_score for seed, score in scores.items()}),
        )


def _curves(row: MethodRuns, runs: Mapping[str, ComparedRun]) -> list[Curve]:
    points: dict[tuple[str, Mode], dict[int, dict[int, SplitScore]]] = defaultdict(lambda: defaultdict(dict))
    for each in row.measurements:
        run = runs.get(each.policy_run or "")
        for step, scores in run.curve.items() if run and run.label == each.label else ():
            for score in scores:
                points[score.split, score.mode][step][each.seed] = score
    return [
        Curve(
            split,
            mode,
            _by_step(steps, attrgetter("overall.success")),
            _by_step(steps, attrgetter("mean_score")),
        )
        for (split, mode), steps in points.items()
    ]


def _by_step(
    steps: Mapping[int, Mapping[int, SplitScore]], pick: Callable[[SplitScore], float | None]
) -> dict[int, Rate]:
    rates = {step: _rate({seed: pick(each) for seed, each in steps[step].items()}) for step in sorted(steps)}
    return {step: rate for step, rate in rates.items() if rate}


def _rate(by_seed: Mapping[int, float | None]) -> Rate | None:
    known = {seed: value for seed, value in sorted(by_seed.items()) if value is not None}
    return Rate(fmean(known.values()), margin(list(known.values())), known) if known else None


def _cost(row: MethodRuns, runs: Mapping[str, ComparedRun]) -> Cost | None:
    trained = {each.policy_run or "": each.step for each in row.measurements}
    totals = [runs[run].cost_until(step) for run, step in trained.items() if run in runs and runs[run].costs]
    if len(totals) < len(trained):
        return None
    return Cost(*map(fmean, zip(*map(astuple, totals), strict=True)))


def _mean(values: Iterable[int | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
