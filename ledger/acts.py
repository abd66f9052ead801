"""An operator's acts, from outside the writer."""

from contextlib import suppress

from ledger.errors import LedgerError, WriterBusy, suggestion
from ledger.history import History
from ledger.storage.location import Run
from ledger.storage.store import Store
from ledger.writer import Request, Writer, waiting_requests


def submit(run: Run, request: Request) -> bool:
    """Post an act to the run's inbox. True if it took effect now; otherwise it will between steps."""
    with Store(run, "operator") as store:
        waiting = [each.skill for each in waiting_requests(store).values()]
        library = History(store).library()
        if request.act == "quarantine" and request.skill not in library.members:
            hint = suggestion(request.skill, library.members)
            raise LedgerError(
                f"There is no skill {request.skill!r} in the library of {store.location}.{hint}"
            )
        if request.act == "release" and request.skill not in [*library.quarantined, *waiting]:
            hint = suggestion(request.skill, library.quarantined)
            raise LedgerError(f"No skill {request.skill!r} is in quarantine in {store.location}.{hint}")
        store.post(request.model_dump_json())
    with suppress(WriterBusy), Writer(run) as writer:
        writer.take_inbox()
        return not writer.store.requests()
    return False
