"""A bank into a ledger: at once, or through the inbox of a run that has a writer."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from os import PathLike
from typing import Any

from ledger.banks.accounts import Imported, account_of
from ledger.banks.entries import Bank, shortened
from ledger.banks.reading import read_bank
from ledger.common.validation import validated
from ledger.core import events as ev
from ledger.core.candidates import Candidate
from ledger.core.settings import Settings
from ledger.errors import LedgerError, NoSuchRun, WriterBusy, suggestion
from ledger.guards import BUILT_IN_ONLY, Guards
from ledger.guards.screening import screened
from ledger.retrieval.embedding import CachedEmbedder, Embedder, EmbedderAbsent, recorded_embedder
from ledger.rules import DEFAULT_RULES
from ledger.state.history import History
from ledger.state.library import Library
from ledger.state.orders import StandingOrders
from ledger.storage.inbox import Request, login_name, waiting_requests
from ledger.storage.location import Run
from ledger.storage.store import Store
from ledger.writing.import_plan import ImportPlan, ImportResult, place_of
from ledger.writing.lineage import bank_id, label
from ledger.writing.proposals import Incoming, prepare
from ledger.writing.writer import Writer

_ANY_TEXT = ["Any text loads the embedder."]


def import_bank(
    run: Run,
    path: str | PathLike[str] | Bank,
    *,
    embedder: Embedder | str | None = None,
    guards: Guards = BUILT_IN_ONLY,
    author: str | None = None,
    reason: str | None = None,
    revises: Mapping[str, str] | None = None,
    allow: Collection[str] = (),
    trial: bool = False,
    dry_run: bool = False,
) -> Imported:
    """Add a bank to a run, which is created if need be. While a step is under way, it waits in the inbox.

    The embedder is by default the run's, where this machine has it. `allow` takes places of findings from an
    earlier account. With `trial`, an edit is tried against its old version. An import advances no step and
    binds no rules, so any run can start from it.
    """
    bank = (path if isinstance(path, Bank) else read_bank(path)).with_options(trial=trial)
    request = request_for(bank, author, reason, revises, allow)
    if dry_run:
        return _foretell(run, bank, request, guards)
    _require_possible(request, library := _library_of(run))
    # A new run's terms bind nothing: the first step that has episodes does.
    start = library.run or ev.RunStarted(
        rules=DEFAULT_RULES, settings=Settings(), seed=0, embedder=None, config={}, notes={}
    )
    model = _loaded(embedder, start)
    if model and model.name != start.embedder:
        settings = start.settings.model_copy(update={"min_similarity": None})
        start = start.model_copy(update={"embedder": model.name, "settings": settings})
    with suppress(WriterBusy), Writer(run, None if start == library.run else start, model, guards) as writer:
        if not writer.has_groups:
            if writer.inbox.has_requests():
                writer.take_inbox()
            return Import(bank, request, writer).write()
    return _post(run, bank, request, guards)


def sync_folder(
    run: Run, folder: str | PathLike[str], *, everything: bool = False, **options: Any
) -> Imported:
    """Like `import_bank`, whose `options` it takes, but it also follows renamed and deleted skills.

    Skills that came from no folder, as learned ones, are deleted only with `everything`.
    """
    bank = read_bank(folder).with_options(sync=True, everything=everything)
    if not bank.path.is_dir():
        raise LedgerError(f"{folder} is no folder. `ledger import` takes a file.")
    return import_bank(run, bank, **options)


def request_for(
    bank: Bank,
    author: str | None,
    reason: str | None,
    revises: Mapping[str, str] | None = None,
    allow: Collection[str] = (),
) -> Request:
    for name in revises or {}:
        if name not in map(bank_id, bank.candidates):
            raise LedgerError(f"revises: the bank has no entry with the id {shortened(name)!r}.")
    if allow and not reason:
        raise LedgerError("allow: give a reason too, which says why that is no credential.")
    kind = "A sync with the folder" if bank.options.sync else "The bank"
    given = {
        "act": "import",
        "author": author or login_name(),
        "reason": reason or f"{kind} {bank.path.resolve().name}",
        "skills": _with_allowed(bank.candidates, allow),
        "revises": revises or {},
        "options": bank.options,
    }
    return validated(Request, given, "import")


class Import:
    """An import by the run's own writer, in three stages. Only `embed` needs no lock."""

    def __init__(self, bank: Bank, request: Request, writer: Writer) -> None:
        _require_possible(request, writer.library)
        self._bank, self._request, self._writer, self._guards = bank, request, writer, writer.guards()
        self._plan = ImportPlan(request, History(writer.store), writer.library, self._guards)
        self._incoming: Incoming = [*self._plan.proposals.values()]

    def embed(self) -> None:
        self._incoming = prepare(self._incoming, self._writer.skill_cache, self._guards)

    @property
    def is_current(self) -> bool:
        return self._plan.is_for(self._writer.library)

    def write(self) -> Imported:
        """Nothing is written unless something has changed."""
        writer, plan, request, events = self._writer, self._plan, self._request, []
        if self._incoming or plan.deletes:
            events = writer.import_skills(
                self._incoming, request.author, request.reason, deletes=plan.deletes
            )
        writer.take_inbox()  # with nothing new, this still writes new deny patterns
        decisions = (event for event in events if isinstance(event, ev.SkillAdmitted | ev.SkillRejected))
        results = [*plan.results]
        for place, decision in zip(plan.proposals, decisions, strict=True):
            results[place] = results[place].as_decided(decision)
        embedder = writer.skill_cache.embedder
        return account_of(
            self._bank,
            plan,
            results,
            embedder=embedder.name if embedder else None,
            library_size=len(writer.library.members),
            head=writer.store.head.hash,
            applied=True,
        )


def _foretell(run: Run, bank: Bank, request: Request, guards: Guards) -> Imported:
    history, library = None, Library()
    with ExitStack() as stack:
        with suppress(NoSuchRun):
            history = History(stack.enter_context(Store(run)))
            library, guards = history.library(), guards.denying(StandingOrders(history.store).denied())
        _require_possible(request, library)
        plan = ImportPlan(request, history, library, guards)
        return _as_it_stands(bank, plan, plan.results, history, library, applied=False)


def _post(run: Run, bank: Bank, request: Request, guards: Guards) -> Imported:
    """The writer plans it again when its turn comes. What a guard refuses is not posted."""
    with Store(run, "operator") as store:
        history, kept = History(store), StandingOrders(store).denied()
        library, all_guards = history.library(), guards.denying(kept)
        plan = ImportPlan(request, history, library, all_guards)
        waiting = waiting_requests(store).values()
        earlier = [each for each in waiting if each.act == "import" and not each.options.at_close]
        posted = _for_the_inbox(request, plan, all_guards if earlier else None)
        requests = [
            Request(act="deny", author=request.author, reason=request.reason, pattern=pattern)
            for pattern in dict.fromkeys(guards.deny)
            if pattern not in kept
        ]
        waits = bool(plan.deletes or any(each.change for each in plan.results) or earlier)
        if waits and earlier[-1:] not in ([posted], [_for_the_inbox(request, plan, None)]):
            requests.append(posted)
        if requests:
            store.post(*(each.model_dump_json() for each in requests))
        results = [
            each._replace(outcome="waiting", reason="It is judged once no group is under way.")
            if each.change
            else each
            for each in plan.results
        ]
        return _as_it_stands(bank, plan, results, history, library, applied=not waits)


def _for_the_inbox(request: Request, plan: ImportPlan, guards: Guards | None) -> Request:
    """Known skills are only named. With `guards` they go whole, as an import ahead may replace them."""
    skills, unchanged, present = [], [], [*request.options.present]
    for skill, result in zip(request.skills, plan.results, strict=True):
        if result.change or (result.outcome == "known" and guards and not screened(skill, guards).refused):
            skills.append(skill)
        elif result.outcome == "known" and result.skill:
            unchanged.append(result.skill)
        else:
            present.append(shortened(label(skill)))
    options = request.options.model_copy(update={"unchanged": tuple(unchanged), "present": tuple(present)})
    return request.model_copy(update={"skills": tuple(skills), "options": options})


def _as_it_stands(
    bank: Bank,
    plan: ImportPlan,
    results: list[ImportResult],
    history: History | None,
    library: Library,
    applied: bool,
) -> Imported:
    return account_of(
        bank,
        plan,
        results,
        embedder=library.run.embedder if library.run else None,
        library_size=len(library.members),
        head=history.store.head.hash if history else "",
        applied=applied,
    )


def _with_allowed(skills: list[Candidate], places: Collection[str]) -> list[Candidate]:
    unused, result = set(places), []
    for skill in skills:
        if any(place.startswith(place_of(skill, "")) for place in places):
            findings = [each for each in screened(skill).findings if place_of(skill, each.place) in places]
            unused -= {place_of(skill, each.place) for each in findings}
            skill = skill.model_copy(update={"allowed": tuple(each.digest for each in findings)})
        result.append(skill)
    if unused:
        raise LedgerError(
            f"allow: nothing is found at {min(unused)!r}. Give a place as the account names it."
        )
    return result


def _require_possible(request: Request, library: Library) -> None:
    if request.options.trial and library.run and not library.rules.judges:
        raise LedgerError(f"The rules {library.run.rules!r} give no verdicts, so they cannot try an edit.")
    for ancestor in request.revises.values():
        if not library.level_of(ancestor):
            hint = suggestion(ancestor, library.members)
            raise LedgerError(f"revises: the run has no skill {shortened(ancestor)!r}.{hint}")


def _library_of(run: Run) -> Library:
    with suppress(NoSuchRun), Store(run) as store:
        return History(store).library()
    return Library()


def _loaded(given: Embedder | str | None, run: ev.RunStarted) -> CachedEmbedder | None:
    try:
        if model := CachedEmbedder(given) if given else recorded_embedder(run):
            model.embed(_ANY_TEXT)
    except EmbedderAbsent:
        if given:
            raise
        return None
    return model
