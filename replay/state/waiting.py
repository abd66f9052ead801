"""The ungrouped episodes that do not count yet."""

from dataclasses import dataclass

from ledger.common.text import counted
from ledger.core import events as ev
from ledger.state.history import History
from ledger.state.library import Library


@dataclass(frozen=True)
class Waiting:
    """`waiting` episodes, of step `oldest` and later, of which `awaited` have no outcome.

    Earlier steps have counted without the outcomes of `stragglers`, which may still come.
    """

    oldest: int | None
    waiting: int
    awaited: int
    stragglers: int
    patience_hours: float


def waiting(history: History, library: Library) -> Waiting | None:
    counts = [event for step, event in history.all_of(ev.TrafficCounted) if step <= library.step]
    if not counts or not ((last := counts[-1]).waiting or last.stragglers):
        return None
    return Waiting(
        last.oldest, last.waiting, last.awaited, last.stragglers, library.rules.settings.patience_hours
    )


def waiting_in_words(result: Waiting) -> str:
    said = []
    if result.waiting:
        said.append(
            f"Not counted yet: {counted(result.waiting, 'ungrouped episode')} from step {result.oldest} on, "
            f"of which {result.awaited:,} {'has' if result.awaited == 1 else 'have'} no outcome so far."
        )
    if result.stragglers:
        said.append(
            f"Outcomes that are still awaited, and meanwhile count at their worst: {result.stragglers:,}."
        )
    return f"{' '.join(said)} An episode is given up {result.patience_hours:g} hours after its step closed."
