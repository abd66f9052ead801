"""The parts of an explanation, which a terminal and the report each lay out in their own way."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ledger.common.console import printable
from ledger.common.text import table, wrapped


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class ChecklistItem:
    met: bool
    text: str


@dataclass(frozen=True)
class Checklist:
    """A sentence, and the conditions that it speaks of."""

    lead: str
    checks: Sequence[ChecklistItem]


Block = str | Table | Checklist


@dataclass(frozen=True)
class Section:
    """Its texts are untrusted."""

    heading: str
    blocks: Sequence[Block]


def section_as_text(section: Section) -> str:
    return "\n".join(
        [printable(section.heading), *(line for each in section.blocks for line in _lines(each))]
    )


def _lines(block: Block) -> Iterator[str]:
    match block:
        case Table():
            yield table(block.header, block.rows, "  ")
        case Checklist():
            if block.lead:
                yield wrapped(block.lead)
            yield from (
                f"    {'met    ' if it.met else 'NOT met'}  {printable(it.text)}" for it in block.checks
            )
        case _:
            yield wrapped(block)
