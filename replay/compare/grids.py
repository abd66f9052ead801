"""A comparison as tables of formatted cells, which the terminal, the page and LaTeX all show."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from ledger.common.text import plus_minus
from ledger.core.events import Mode
from replay.compare.differences import Difference
from replay.compare.tables import Cell, EnvironmentTable, Line, Rate, RunComparison

MODES: dict[Mode, str] = {"assisted": "with skills", "free": "without skills"}
ABSENT = "-"


@dataclass(frozen=True)
class Grid:
    """The first `labels` columns hold words, and the others numbers. `splits` is a row above the `header`."""

    title: str
    header: list[str]
    rows: list[list[str]]
    labels: int = 1
    splits: Sequence[str] = ()


def grids_of(compared: RunComparison, families: bool) -> list[Grid]:
    return [grid for each in compared.tables for grid in _grids(each, families)]


def caveats(compared: RunComparison) -> list[str]:
    lines = [line for each in compared.tables for line in each.lines]

    def named(chosen: Sequence[Line]) -> str:
        return (
            "Every row"
            if len(chosen) == len(lines)
            else f"Each of these rows ({'; '.join(line.label for line in chosen)})"
        )

    notes = []
    if alone := [
        line for line in lines if any(cell.success and cell.success.margin is None for cell in line.cells)
    ]:
        notes.append(
            f"{named(alone)} has figures from one seed, and so no interval: other seeds may disagree."
        )
    if validated := [line for line in lines if line.from_validation]:
        notes.append(
            f"{named(validated)} uses a run's last validation. `trainer eval RUN` plays the whole splits."
        )
    return [*notes, *compared.notes]


def _grids(result: EnvironmentTable, families: bool) -> Iterator[Grid]:
    lines, cells = result.lines, [cell for line in result.lines for cell in line.cells]
    title = f"Success on {result.environment}, in %: the mean over seeds ± its 95% interval"
    yield _rates(title, lines, lambda cell: cell.success)
    if any(cell.score for cell in cells):
        yield _rates("Mean score, in % of a full one", lines, lambda cell: cell.score)
    if any(cell.scenario_success for cell in cells):
        yield _rates("Scenarios with every task won (SGC), in %", lines, lambda cell: cell.scenario_success)
    if families:
        yield from (_families(lines, split) for split in dict.fromkeys(cell.split for cell in cells))
    for measure in dict.fromkeys(each.measure for each in result.differences):
        yield _differences([each for each in result.differences if each.measure == measure])
    yield _costs(lines)


def _rates(title: str, lines: Sequence[Line], pick: Callable[[Cell], Rate | None]) -> Grid:
    present = dict.fromkeys((cell.split, cell.mode) for line in lines for cell in line.cells)
    splits = dict.fromkeys(split for split, _ in present)
    columns, rows = [(split, mode) for split in splits for mode in MODES if (split, mode) in present], []
    for line in lines:
        rates = {(cell.split, cell.mode): pick(cell) for cell in line.cells}
        rows.append([line.label, str(len(line.seeds)), *(_percent(rates.get(column)) for column in columns)])
    header = ["Method", "Seeds", *(MODES[mode] for _, mode in columns)]
    return Grid(title, header, rows, splits=["", "", *(split for split, _ in columns)])


def _families(lines: Sequence[Line], split: str) -> Grid:
    cells = [(line.label, cell) for line in lines for cell in line.cells if cell.split == split]
    names = sorted({name for _, cell in cells for name in cell.families})
    rows = [
        [label, MODES[cell.mode], *map(_percent, [*map(cell.families.get, names), cell.success])]
        for label, cell in cells
    ]
    return Grid(f"By family on {split}, success in %", ["Method", "Mode", *names, "all"], rows, labels=2)


def _differences(differences: Sequence[Difference]) -> Grid:
    def interval(half: float | None) -> str:
        return "none" if half is None else f"± {100 * half:.1f}"

    rows = [
        [
            f"{each.label}, {MODES[each.mode]}",
            f"{'itself' if each.against == each.label else each.against}, {MODES[each.against_mode]}",
            each.split,
            f"{each.tasks:,}",
            f"{100 * each.mean:+.1f}",
            interval(each.over_seeds),
            interval(each.over_tasks),
        ]
        for each in differences
    ]
    title = f"Paired differences in {differences[0].measure} on the same tasks, with 95% intervals"
    return Grid(title, ["Method", "Against", "Split", "Tasks", "Points", "Over seeds", "Over tasks"], rows, 3)


def _costs(lines: Sequence[Line]) -> Grid:
    def training(line: Line) -> list[str]:
        if not (cost := line.training):
            return [ABSENT] * 5
        counts = (cost.environment_steps, cost.policy_tokens, cost.reflection_tokens)
        times = (timedelta(seconds=round(each)) for each in (cost.seconds, cost.reflection_seconds))
        return [*(f"{count:,.0f}" for count in counts), *map(str, times)]

    def playing(line: Line) -> list[str]:
        return [
            ABSENT if each is None else f"{each:,.1f}"
            for each in (line.turns_per_episode, line.tokens_per_episode)
        ]

    header = [
        "Method",
        "Environment steps",
        "Policy tokens",
        "Reflection tokens",
        "Time",
        "Reflecting",
        "Turns",
        "Tokens",
    ]
    rows = [[line.label, *training(line), *playing(line)] for line in lines]
    return Grid("Cost of training one seed, then turns and tokens per evaluated episode", header, rows)


def _percent(rate: Rate | None) -> str:
    return plus_minus(100 * rate.mean, rate.margin and 100 * rate.margin, ".1f") if rate else ABSENT
