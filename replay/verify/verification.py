"""Whether the record holds: one pass over every commit, those that were set aside included."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from ledger.core import events as ev
from ledger.errors import Damaged, LedgerError
from ledger.rules import load_rules
from ledger.state.history import History
from ledger.storage.location import Run
from ledger.storage.records import GENESIS, Entry, Link, Row, decode, link_hash
from ledger.storage.store import Store
from replay.verify.checks import Check, Verification
from replay.verify.rederive import Rederivation


def verify_run(run: Run, head: str | None = None, rules: str | None = None) -> Verification:
    """A ledger that is too damaged to open fails too. `rules` names a user's own rule set, to be loaded."""
    try:
        store = Store(run)
    except Damaged as error:
        return Verification([_chain_check(str(error))], events=0, head="")
    with store:
        if rules:
            _load_own_rules(store, rules)
        return verify(store, head)


def _load_own_rules(store: Store, rules: str) -> None:
    recorded = dict.fromkeys(run.rules for _, run in History(store).all_of(ev.RunStarted))
    if rules not in recorded:
        raise LedgerError(
            f"{store.location} was not written under {rules!r}, but under {' and '.join(recorded)}. "
            "To try other rules on it, use `replay whatif`."
        )
    load_rules(rules)


def verify(store: Store, head: str | None = None) -> Verification:
    if head is not None and not re.fullmatch(r"[0-9a-f]{16,64}", head := head.strip().lower()):
        raise LedgerError("--head takes the hash that the run printed, or at least its first 16 characters.")
    chain, texts = _chain_check(), Check("texts", "texts", "match their digests")
    rederivation, redacted = Rederivation(store), set[ev.Digest]()
    erased: dict[ev.Digest, Entry] = {}
    previous, vouched = GENESIS, None
    try:
        for link in store.links():
            rows = list(store.rows(previous.position, link.position))
            linked = _check_link(chain, previous, link, rows)
            try:
                entries = list(decode(rows))
            except LedgerError as error:
                if linked and not isinstance(error, Damaged):
                    raise  # sound, but from a newer release
                rederivation.abandon(str(error))
                texts.skip("or more, in a commit that cannot be read")
            else:
                erased |= _check_texts(texts, store, entries)
                redacted.update(_redacted(entries))
                rederivation.follow(link, rows, entries)
            if head and link.hash.startswith(head):
                vouched = link
            previous = link
        if store.has_stray_rows():
            chain.fail(
                f"There are events or commits outside the chain, which ends at event {previous.position}."
            )
        store.check_index()
    except Damaged as error:
        chain.fail(f"After event {previous.position}: {error}")
        rederivation.abandon(str(error))
    for digest, entry in erased.items():
        if digest not in redacted:
            texts.fail(f"The text {digest[:12]} is gone, and this ledger records no redaction of it.", entry)
    texts.note("erased by a recorded redaction", len(erased))
    checks = [chain, _check_head(head, vouched, previous), texts, *rederivation.checks]
    return Verification(checks, events=previous.position, head=previous.hash)


def broken_link(store: Store) -> str | None:
    """The first failure of the hash chain alone, which is quick to check."""
    chain, previous, rows = _chain_check(), GENESIS, store.rows(0, store.head.position)
    for link in store.links():
        if not _check_link(chain, previous, link, list(islice(rows, link.position - previous.position))):
            return chain.failure
        previous = link
    return "There are events or commits outside the chain." if store.has_stray_rows() else None


def _chain_check(failure: str | None = None) -> Check:
    return Check("chain", "commits", "hashed and linked", failure=failure)


def _check_link(chain: Check, previous: Link, link: Link, rows: Sequence[Row]) -> bool:
    positions = range(previous.position + 1, link.position + 1)
    present = {row[0] for row in rows}
    if missing := next((at for at in positions if at not in present), None):
        chain.fail(f"Event {missing} (step {link.step}) is missing.")
    elif link_hash(previous.hash, link.time, link.snapshot, rows) != link.hash or rows[0][1] != link.step:
        chain.fail(f"The commit of events {positions[0]} to {link.position} (step {link.step}) was changed.")
    else:
        chain.passed += 1
        return True
    return False


def _check_head(head: str | None, vouched: Link | None, last: Link) -> Check:
    check = Check("head", "events", "vouched for by the given head")
    if head is None:
        check.skip(
            "with no --head HASH to show that the ledger was not cut off or wholly rewritten", last.position
        )
    elif vouched is None:
        check.fail(
            "No commit has that hash: the ledger was cut off or rewritten, or the hash is another run's."
        )
    else:
        check.passed = vouched.position
        check.skip("added after that head", last.position - vouched.position)
    return check


def _check_texts(check: Check, store: Store, entries: Sequence[Entry]) -> dict[ev.Digest, Entry]:
    """Gives those that were erased, for which a later redaction must answer."""
    named = {digest: entry for entry in reversed(entries) for digest in entry.event.digests() if digest}
    found, erased = store.texts(named), {}
    for digest, entry in sorted(named.items(), key=lambda item: item[1].position):
        text = found.get(digest)
        if text and text.content is None and text.salt is None:
            erased[digest] = entry
        elif text and text.intact:
            check.passed += 1
        else:
            check.fail(f"The text {digest[:12]} {'was changed' if text else 'is missing'}.", entry)
    return erased


def _redacted(entries: Sequence[Entry]) -> Iterator[ev.Digest]:
    for _, _, event in entries:
        if isinstance(event, ev.OperatorActed) and event.act == "redact":
            yield from event.erased
