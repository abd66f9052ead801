"""The one writer of a run: decide, append, evolve."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Self

from ledger.common.validation import validated
from ledger.core import events as ev
from ledger.errors import LedgerError
from ledger.guards import BUILT_IN_ONLY, Guards
from ledger.guards.credentials import scrubbed
from ledger.redaction.tombstones import Tombstones
from ledger.retrieval.embedding import CachedEmbedder
from ledger.retrieval.skill_cache import SkillCache
from ledger.rules import RULES_VERSION
from ledger.rules.types import Rules
from ledger.state import snapshots
from ledger.state.admission import Nearest
from ledger.state.branches import inherited_statistics
from ledger.state.decide import decide, decide_import
from ledger.state.episodes import without_repeats
from ledger.state.facts import Facts
from ledger.state.history import History
from ledger.state.library import Library, evolve
from ledger.state.open_episodes import OpenEpisodes
from ledger.state.reopening import spans_to_reopen
from ledger.storage.location import Run
from ledger.storage.records import Commit
from ledger.storage.store import Store
from ledger.writing.batch import Batch, require_clean_names
from ledger.writing.inbox_handler import InboxHandler
from ledger.writing.proposals import Incoming, propose, without_lost_ancestors
from ledger.writing.run_start import as_recorded, require_same_rules
from ledger.writing.waiting_proposals import repost_without_lost_ancestors


class Writer:
    """With `start`, it creates the run or checks that it may go on. Without, it takes the run as it is."""

    open_step: Facts
    episodes: OpenEpisodes

    def __init__(
        self,
        run: Run,
        start: ev.RunStarted | None = None,
        embedder: CachedEmbedder | None = None,
        guards: Guards = BUILT_IN_ONLY,
    ) -> None:
        start = start and as_recorded(start, embedder)
        guards = guards.model_copy(update={"check": guards.checker()})
        self.store = Store(run, "writer", create=start is not None)
        self.skill_cache, self.inbox = SkillCache(self.store, embedder), InboxHandler(self, guards)
        self._staged: list[Commit] = []
        self._plays_groups = False
        try:
            history = History(self.store)
            self.library = history.library()
            self._read_open_step(history)
            self._work = self.store.head.position - next(
                (link.position for link in self.store.snapshot_links(self.store.head.position)), 0
            )
            if start := start or self._upgraded_start():
                self._start(start)
            self._new_patterns = [*self.inbox.new_patterns()]
            self._stage(*self._new_patterns)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        """No act is left waiting for a next step, and no pattern for a first commit."""
        self._end_groups()
        with closing(self):
            if error is None and not self.closed and (self._new_patterns or self.inbox.has_requests()):
                self.write()
                self.take_inbox()

    def close(self) -> None:
        self.store.close()

    @property
    def closed(self) -> bool:
        return self.store.closed

    @property
    def has_groups(self) -> bool:
        """Groups that an earlier process only began hold nothing up, unless they are picked up."""
        return self._plays_groups or self.open_step.has_groups

    def require_no_groups(self, action: str) -> None:
        if self.has_groups:
            raise LedgerError(f"Step {self.library.step + 1} is under way. Close it before you {action}.")

    def guards(self) -> Guards:
        """Those that it was opened with, and the patterns that the run keeps."""
        return self.inbox.guards()

    def draft(self) -> Commit:
        """An empty commit for the open step."""
        return Commit(self.library.step + 1)

    @contextmanager
    def batch(self) -> Iterator[Batch]:
        """The facts of the commands that the block gives are durable after it."""
        with self._transaction():
            yield (batch := Batch(self.episodes, self.store))
            self._plays_groups |= bool(batch.groups)
            self.episodes.accept(batch.changed)
            if events := without_repeats(batch.commit.events):
                self._stage_facts(replace(batch.commit, events=events))

    def record(self, commit: Commit) -> None:
        """Append facts that close no step, and are no part of an episode's lifecycle."""
        require_clean_names(commit.step, commit.events)
        with self._transaction():
            self._stage_facts(commit)

    def record_evaluation(self, commit: Commit) -> None:
        """Filed under the step that it evaluates, it outlasts a return to that step."""
        if commit.step < 0:
            raise LedgerError(f"An evaluation cannot be of step {commit.step}, as steps count from 0.")
        commit.step = min(commit.step, self.library.step)
        self.record(commit)

    def close_step(
        self,
        commit: Commit,
        candidates: Incoming = (),
        time: float | None = None,
        proposed: Sequence[ev.SkillProposed] = (),
    ) -> ev.StepClosed:
        """Append the step's last facts, which are in `commit`, and all that follows from the step.

        A step that was opened again has skills that were `proposed` before.
        """
        proposals = [
            *proposed,
            *propose(candidates, self.library, self.skill_cache, commit, self.guards()),
        ]
        self.episodes.follow(commit.events)
        commit.events += self.episodes.due(time, self.library.rules.settings)
        facts = Facts([*self.open_step.episodes], [*self.open_step.assignments], proposals).add(commit.events)
        commit.events += self._decided(decide, facts)
        require_clean_names(commit.step, commit.events)
        with self._transaction():
            self._stage_closing(commit, time)
            self._stage(*self.inbox.repeated_acts())
            erased = self._keep_erased(commit)
        if erased:
            self.forget_texts()
        self.inbox.retry_imports()
        closed = commit.events[-1]
        assert isinstance(closed, ev.StepClosed)
        return closed

    def close_empty_steps(self, until: int) -> None:
        with self._transaction():
            while self.library.step < until:
                events: list[ev.Event] = [*decide(self.library, self.open_step, self.library.rules)]
                self._stage_closing(Commit(self.library.step + 1, events))

    def import_skills(
        self, candidates: Incoming, author: str, reason: str, *answered: int, deletes: Sequence[str] = ()
    ) -> list[ev.Event]:
        """Returns the act, the proposals and the decisions on them."""
        self.require_no_groups("import skills")
        commit = Commit(self.library.step, requests=[*answered])
        act = {"act": "import", "author": author, "reason": commit.seal(reason), "deletes": deletes}
        commit.events.append(validated(ev.OperatorActed, act, "import_skills"))
        proposals = propose(candidates, self.library, self.skill_cache, commit, self.guards())
        commit.events += self._decided(decide_import, Facts(proposals=proposals).add(commit.events))
        require_clean_names(commit.step, commit.events)
        with self._transaction():
            self._stage(commit)
            self._stage(*self.inbox.repeated_acts())
        return commit.events

    def record_checkpoint(self, name: str) -> None:
        self.require_no_groups("record a checkpoint")
        saved = validated(
            ev.CheckpointSaved, {"name": name, "head": self.store.head.hash}, "record_checkpoint"
        )
        self.record(Commit(self.library.step, [saved]))

    def write(self, *commits: Commit) -> None:
        """Append these commits, after any that are staged."""
        with self._transaction():
            self._stage(*commits)

    def take_inbox(self) -> None:
        self.inbox.take()

    def forget_texts(self) -> None:
        """After an erasure, nothing in memory may hold what it took."""
        embedder = self.skill_cache.embedder
        self.skill_cache = SkillCache(self.store, embedder)
        self._tombstones = Tombstones(History(self.store), self.library.step)
        if embedder:
            embedder.forget()

    def set_aside_after(self, step: int, reason: str, *, reopen: bool = False, recount: bool = False) -> None:
        """Go back to the library after `step`. Operators' acts since then are made again.

        To `reopen` the next step keeps its episodes and, but for a `recount`, how its traffic counted.
        """
        under_way = self.open_step.under_way or bool(self.episodes.groups)
        last_step = self.library.step + under_way
        if step == last_step and not under_way:
            return
        mark = validated(
            ev.StepsSetAside,
            {"first_step": step + 1, "last_step": last_step, "reason": scrubbed(reason)},
            "rewind",
        )
        History(self.store).require_step(step)
        self._require_own_step(step)
        self.inbox.answer_all()  # while the ids in it still mean what their authors meant
        history, start = History(self.store), self.library.run
        if reopen:
            mark = mark.model_copy(update={"spans": spans_to_reopen(history, step + 1, recount=recount)})
            if not mark.spans:
                return
        earlier = history.library(step)
        acts = [act for act in history.acts() if act.step > step]
        with self._transaction():
            self.library, self.open_step = earlier, Facts()
            self._stage(marking := Commit(step, [mark]))
            if start and start != earlier.run:
                self._stage(Commit(step, [start]))
            for _, act, proposals in acts:
                if act.skill is None or self.library.level_of(act.skill):
                    facts = Facts(proposals=[without_lost_ancestors(each, earlier) for each in proposals])
                    self._stage(Commit(step, [act, *self._decided(decide_import, facts.add([act]))]))
                elif act.erased:
                    self._stage(Commit(step, [act.model_copy(update={"skill": None})]))
            self._stage(*self.inbox.repeated_acts())
            marking.requests += repost_without_lost_ancestors(self.store, self.library)
        self._end_groups()
        self._read_open_step(History(self.store))

    def branch(self, branched: ev.RunBranched, start: ev.RunStarted) -> None:
        """Make this copy of a run into its branch."""
        self._require_own_step(branched.step)
        self.set_aside_after(branched.step, f"these steps are those of the parent run, {branched.parent}")
        self.write()
        start = as_recorded(start, None)
        statistics = inherited_statistics(History(self.store), start)
        self.write(Commit(branched.step, [branched.model_copy(update={"statistics": statistics}), start]))

    def _read_open_step(self, history: History) -> None:
        self.open_step = Facts().add(history.facts_of(self.library.step + 1))
        self.episodes = OpenEpisodes(history)
        self._tombstones = Tombstones(history, self.library.step)

    def _require_own_step(self, step: int) -> None:
        for _, first, _ in History(self.store).branches():
            if step < first:
                raise LedgerError(f"This run is a branch from step {first}, and cannot go back before that.")

    def _upgraded_start(self) -> ev.RunStarted | None:
        """Whoever writes on an older run goes on by the present version of its rules."""
        run = self.library.run
        return run and run.model_copy(update={"rules_version": RULES_VERSION})

    def _start(self, start: ev.RunStarted) -> None:
        """Stage the start, to be written with the first commit."""
        if self.library.is_bound or self.open_step.under_way:
            require_same_rules(self.store.location, self.library.run, start)
        if start != self.library.run:
            self._stage(Commit(self.library.step, [start]))

    def _decided(
        self, rule: Callable[[Library, Facts, Rules, Nearest], list[ev.Derived]], facts: Facts
    ) -> list[ev.Event]:
        """The proposals, with the neighbours that were measured for them, and then the decisions."""
        likeness = self.skill_cache.likeness(self.library, facts.proposals)
        derived = rule(self.library, facts, self.library.rules, likeness.nearest)
        measured = [
            each.model_copy(update={"nearest": likeness.measured.get(each.skill, ())})
            for each in facts.proposals
        ]
        return [*measured, *derived]

    def _stage(self, *commits: Commit) -> None:
        for commit in commits:
            for event in commit.events:
                evolve(self.library, event)
            self._work += len(commit.events)
            self._staged.append(commit)

    def _stage_facts(self, commit: Commit) -> None:
        self._stage(commit)
        self._keep_erased(commit)
        self.open_step.add(commit.events)

    def _stage_closing(self, commit: Commit, time: float | None = None) -> None:
        self._stage(commit)
        self.episodes.close(time, self.library.rules.settings)
        self.open_step = Facts()
        self._end_groups()
        if snapshots.is_due(self.library, self._work):
            commit.snapshot, self._work = snapshots.dump(self.library), 0

    def _end_groups(self) -> None:
        self._plays_groups = False
        self.inbox.groups_ended()

    def _keep_erased(self, commit: Commit) -> bool:
        if acts := self._tombstones.blank(commit):
            self._stage(Commit(self.library.step, acts))
        return bool(acts)

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """Write all that is staged, or close: after a failure, the library here is ahead of the record."""
        if self.closed:
            raise LedgerError(f"The ledger at {self.store.location} is closed. Open it again.")
        try:
            yield
            if self._staged:
                self.store.append(self._staged)
            self._staged = []
        except BaseException:
            self.close()
            raise
