"""Small pieces of plain-text layout."""

import textwrap
from collections.abc import Sequence
from unicodedata import combining, east_asian_width

from ledger.common.console import printable

ERASED = "(text erased)"


def plus_minus(value: float | None, error: float | None, form: str) -> str:
    if value is None:
        return ""
    return format(value, form) + ("" if error is None else f" ± {error:{form.lstrip('+')}}")


def wrapped(text: str, indent: str = "  ") -> str:
    """Lines never break at a hyphen, which would split a skill's name or an option."""
    return textwrap.fill(
        printable(text), 100, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def table(header: Sequence[str], rows: Sequence[Sequence[str]], indent: str = "") -> str:
    cells = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return "\n".join((indent + "  ".join(map(_padded, row, widths))).rstrip() for row in cells)


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - _width(cell))


def _width(cell: str) -> int:
    """In a terminal's columns, of which a Chinese character takes two and an accent none."""
    if cell.isascii():
        return len(cell)
    return sum(1 + (east_asian_width(char) in "WF") for char in cell if not combining(char))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
