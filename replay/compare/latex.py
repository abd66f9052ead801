"""A comparison as LaTeX tables, for the packages booktabs and graphicx."""

from collections.abc import Iterator
from itertools import groupby

from ledger.common.console import printable
from replay.compare.grids import ABSENT, Grid, caveats, grids_of
from replay.compare.tables import RunComparison

_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's \\, a bare bracket or star would be read as its option.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_SHRUNK_TO_FIT = r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def compared_as_latex(compared: RunComparison, families: bool) -> str:
    notes = [r"Needs \usepackage{booktabs,graphicx}.", *caveats(compared)]
    tables = ("\n".join(_table(grid)) for grid in grids_of(compared, families))
    return "\n\n".join(["\n".join(f"% {printable(note)}" for note in notes), *tables]) + "\n"


def _table(grid: Grid) -> Iterator[str]:
    yield from (r"\begin{table}[htbp]", r"\centering", rf"\caption{{{_text(grid.title)}.}}", r"\smallskip")
    yield _SHRUNK_TO_FIT
    yield rf"\begin{{tabular}}{{{'l' * grid.labels:r<{len(grid.header)}}}}"
    yield r"\toprule"
    if grid.splits:
        yield from _spanning(grid)
    yield _row([*map(_text, grid.header)])
    yield r"\midrule"
    for row in grid.rows:
        yield _row([*map(_text, row[: grid.labels]), *map(_number, row[grid.labels :])])
    yield from (r"\bottomrule", r"\end{tabular}}", r"\end{table}")


def _spanning(grid: Grid) -> Iterator[str]:
    cells, rules, first = [], [], 1
    for split, columns in groupby(grid.splits):
        width = len([*columns])
        cells.append(rf"\multicolumn{{{width}}}{{c}}{{{_text(split)}}}")
        if split:
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    yield from (_row(cells), " ".join(rules))


def _row(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _text(text: str) -> str:
    return printable(text).translate(_ESCAPES)


def _number(cell: str) -> str:
    return "--" if cell == ABSENT else _text(cell).replace("-", "$-$")
