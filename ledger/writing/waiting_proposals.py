"""Proposals that are made durable at once, in the inbox, and are considered when their step closes."""

from collections.abc import Iterator

from ledger.common.validation import as_json
from ledger.core.candidates import Candidate, ImportOptions
from ledger.errors import LedgerError
from ledger.state.library import Library
from ledger.storage.inbox import Request, waiting_requests
from ledger.storage.store import Store
from ledger.writing.proposals import without_lost_ancestors

MAX_WAITING = 100


class TooManyProposals(LedgerError):
    pass


def waiting_proposals(store: Store) -> dict[int, Candidate]:
    return {
        number: each.skills[0] for number, each in waiting_requests(store).items() if each.options.at_close
    }


def post_proposal(store: Store, screened: Candidate) -> None:
    """One that waits already is not posted again."""
    if screened in (waiting := waiting_proposals(store).values()):
        return
    if len(waiting) >= MAX_WAITING:
        raise TooManyProposals(f"{MAX_WAITING} proposals are waiting for the step to close.")
    _post(store, screened)


def repost_without_lost_ancestors(store: Store, library: Library) -> Iterator[int]:
    """For when steps are set aside. It gives the numbers of the entries that the new ones replace."""
    for number, each in waiting_proposals(store).items():
        if (kept := without_lost_ancestors(each, library)) != each:
            _post(store, kept)
            yield number


def _post(store: Store, screened: Candidate) -> None:
    options = ImportOptions(at_close=True)
    request = Request(act="import", author="a worker", reason="Proposed", skills=(screened,), options=options)
    store.post(as_json(request, "The proposal"))
