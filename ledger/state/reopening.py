"""Opening the last step again, so that more episodes can join those that it has."""

from itertools import groupby

from ledger.core import events as ev
from ledger.state.episodes import Ended
from ledger.state.history import History
from ledger.storage.records import Entry


def spans_to_reopen(history: History, step: int, *, recount: bool) -> tuple[tuple[int, int], ...]:
    """The ranges of positions that hold all events from `step` on, except the episodes of that step.

    With `recount`, that includes the copies by which ungrouped episodes counted in it.
    """
    entries = [each for each in history.entries(history.end_of(step - 1)) if each.step >= step]
    copied = {each.episode for _, _, each in entries if recount and isinstance(each, Ended) and each.started}

    def stays(entry: Entry) -> bool:
        event = entry.event
        is_evidence = isinstance(event, ev.SkillAssigned | Ended) and event.episode not in copied
        return entry.step == step and (
            is_evidence or isinstance(event, ev.LifecycleEvent | ev.TranscriptKept)
        )

    runs = ([*run] for is_kept, run in groupby(entries, stays) if not is_kept)
    return tuple((run[0].position, run[-1].position) for run in runs)
