"""The writer's dealings with operators: it turns their acts, waiting and standing, into commits."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from ledger.common.copies import Copies
from ledger.common.loading import describe
from ledger.core import events as ev
from ledger.errors import LedgerError
from ledger.guards import Guards
from ledger.redaction.files import Scrubbing, places_of, scrub
from ledger.redaction.plan import plan
from ledger.retrieval.skill_cache import SkillCache
from ledger.state.facts import Facts
from ledger.state.history import History
from ledger.state.library import Library
from ledger.state.orders import StandingOrders
from ledger.storage.inbox import Request, waiting_requests
from ledger.storage.records import Commit
from ledger.storage.store import Store
from ledger.writing.import_plan import ImportPlan
from ledger.writing.proposals import Incoming

_GUARDS_AUTHOR = "the run's configuration"
_LOG = logging.getLogger("ledger")


class _Writer(Protocol):
    store: Store
    library: Library
    open_step: Facts
    skill_cache: SkillCache

    @property
    def has_groups(self) -> bool: ...

    def write(self, *commits: Commit) -> None: ...

    def import_skills(
        self, candidates: Incoming, author: str, reason: str, *answered: int, deletes: Sequence[str] = ()
    ) -> object: ...

    def forget_texts(self) -> None: ...


class InboxHandler:
    """The sets hold numbers of entries in the inbox."""

    def __init__(self, writer: _Writer, guards: Guards) -> None:
        self._writer, self._store, self._guards = writer, writer.store, guards
        self._orders = StandingOrders(self._store)
        self._until_close: set[int] = set()
        self._put_off: set[int] = set()
        """An import that has failed or is being embedded, and those after it, which may revise it."""
        self._embedding: set[int] = set()
        self._embedded: set[int] = set()
        self._plans: dict[int, ImportPlan] = {}
        """Kept while their imports are embedded, so that no skill is screened again."""

    def guards(self) -> Guards:
        return self._guards.denying(self._orders.denied())

    def new_patterns(self) -> Iterator[Commit]:
        for pattern in dict.fromkeys(self._guards.deny):
            if pattern not in self._orders.patterns():
                reason = "Given when the run was opened."
                request = Request(act="deny", author=_GUARDS_AUTHOR, reason=reason, pattern=pattern)
                yield _commit(request, self._writer.library.step)

    def repeated_acts(self) -> list[Commit]:
        if not self._orders.concern_skills():
            return []
        library = self._writer.library
        due = self._orders.due(library, self._writer.skill_cache.texts(library))
        return [Commit(library.step, [act]) for act in due]

    def has_requests(self) -> bool:
        return bool(self._store.requests().keys() - self._put_off - self._until_close)

    def take(self, *, may_embed: bool = True) -> None:
        """Turn waiting acts into events. Imports and erasures wait for the step's groups to end.

        Groups are still to bring texts that an erasure must reach, so meanwhile its skills are quarantined.
        """
        if not self._writer.has_groups:
            self.answer_all(may_embed=may_embed)
            return
        for number, request in waiting_requests(self._store).items():
            if request.act not in ("import", "redact"):
                self._act(number, request)
            elif number not in self._until_close:
                self._until_close.add(number)
                if request.act == "redact":
                    self._quarantine_for(request)

    def answer_all(self, scrubbing: Scrubbing | None = None, *, may_embed: bool = True) -> None:
        """For when no episode is in play. What redactions miss goes into `scrubbing`, or the log."""
        writer, may_import = self._writer, not self._writer.open_step.has_groups
        writer.write()
        for number, request in waiting_requests(self._store).items():
            if request.act == "redact":
                self._redact(number, request, scrubbing)
            elif request.act != "import":
                self._act(number, request)
            elif request.options.at_close:
                self._until_close.add(number)
            elif number >= min(self._put_off, default=number + 1):
                self._put_off.add(number)
            elif may_import := may_import and (may_embed or number in self._embedded):
                self._import(number, request)

    def imports_to_embed(self) -> dict[int, ImportPlan]:
        """They are put off until the caller says that they are `embedded`."""
        if self._put_off or self._writer.has_groups:
            return {}
        imports = {
            number: self._plan(request)
            for number, request in waiting_requests(self._store).items()
            if request.act == "import" and not (request.options.at_close or number in self._embedded)
        }
        self._put_off, self._embedding = {*imports}, {*imports}
        self._plans |= imports
        return imports

    def embedded(self, numbers: Iterable[int], failed: set[int]) -> None:
        self._embedded.update(numbers)
        self._put_off, self._embedding = failed, set()

    def retry_imports(self) -> None:
        self._put_off &= self._embedding

    def groups_ended(self) -> None:
        self._until_close.clear()

    def _act(self, number: int, request: Request) -> None:
        self._plans.clear()
        self._writer.write(_commit(request, self._writer.library.step, number))

    def _plan(self, request: Request) -> ImportPlan:
        return ImportPlan(request, History(self._store), self._writer.library, self.guards())

    def _import(self, number: int, request: Request) -> None:
        writer = self._writer
        self._embedded.discard(number)  # the database may give its number out again
        kept = self._plans.pop(number, None)
        planned = kept if kept and kept.is_for(writer.library) else self._plan(request)
        try:
            new = [*planned.proposals.values()]
            writer.import_skills(new, request.author, request.reason, number, deletes=planned.deletes)
        except Exception as error:
            if self._store.closed:
                raise
            self._put_off.add(number)
            warn_of_failed_import(error)

    def _quarantine_for(self, redaction: Request) -> None:
        library = self._writer.library
        commit = Commit(library.step)
        for skill in filter(library.may_use, plan(History(self._store), library, redaction).skills):
            reason = commit.seal("Its text is about to be erased.")
            commit.events.append(
                ev.OperatorActed(act="quarantine", author=redaction.author, reason=reason, skill=skill)
            )
        if commit.events:
            self._writer.write(commit)

    def _redact(self, number: int, request: Request, given: Scrubbing | None) -> None:
        history, location, library = History(self._store), self._store.location, self._writer.library
        redaction, scrubbing = plan(history, library, request), given or Scrubbing()
        # The files come first: once the ledger has lost the text, nothing could search for it after a kill.
        scrub(location, places_of(location, history.id), redaction, scrubbing)
        commit = redaction.commit(library.step, redaction.skills, redaction.digests)
        commit.requests += [number, *self._repost_imports(redaction.copies, before=number)]
        self._writer.write(commit)
        self._writer.forget_texts()
        self._orders = StandingOrders(self._store)
        # Entries were taken out or posted again, and the database gives their numbers out anew.
        self._put_off, self._embedded, self._until_close = set(), set(), set()
        self._plans.clear()
        try:
            self._store.compact()
        except LedgerError as error:
            scrubbing.problems.append(f"The database's free space may still hold it. {error}")
        for line in () if given else scrubbing.left:
            _LOG.warning("After a redaction: %s", line)

    def _repost_imports(self, copies: Copies, before: int) -> Iterator[int]:
        """Post waiting imports again, without the skills that hold a copy. Gives the old numbers."""
        for number, request in waiting_requests(self._store).items():
            clean = tuple(each for each in request.skills if not copies.are_in(each.searchable))
            if number < before and clean != request.skills:
                if clean or request.options.sync:
                    self._store.post(request.model_copy(update={"skills": clean}).model_dump_json())
                yield number


def warn_of_failed_import(error: Exception) -> None:
    _LOG.warning("An import waits for another step. %s", describe(error))


def _commit(request: Request, step: int, *answered: int) -> Commit:
    commit = Commit(step, requests=[*answered])
    act = ev.OperatorActed(
        act=request.act,
        author=request.author,
        reason=commit.seal(request.reason),
        skill=request.skill,
        pattern=request.pattern and commit.seal(request.pattern),
    )
    commit.events.append(act)
    return commit
