"""A comparison as plain text."""

from ledger.common.console import printable
from ledger.common.text import table, wrapped
from replay.compare.grids import Grid, caveats, grids_of
from replay.compare.tables import RunComparison


def compared_as_text(compared: RunComparison, families: bool) -> str:
    notes = "\n".join(wrapped(note, "") for note in caveats(compared))
    return "\n\n".join([*map(_table, grids_of(compared, families)), notes]).rstrip()


def _table(grid: Grid) -> str:
    first, *rest = filter(None, [grid.splits, grid.header, *grid.rows])
    return f"{printable(grid.title)}\n{table([*map(printable, first)], rest, '  ')}"
