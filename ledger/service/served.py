"""A request's work on the ledger, as commands and operations that can share a commit with others'."""

import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from ledger.api import Ledger, ProposalRefused
from ledger.client import bodies
from ledger.common.loading import describe
from ledger.common.locking import locked
from ledger.core.candidates import Candidate, Origin
from ledger.core.commands import Acknowledge, Assign, Begin, Command, Report
from ledger.core.episodes import Episode
from ledger.core.skills import SkillText
from ledger.errors import Conflict, Halted
from ledger.service.limits import CROWDED_SECONDS, Limits, Overloaded
from ledger.service.skill_requests import SkillRequest, embed_together
from ledger.state import names
from ledger.state.history import History
from ledger.state.orders import StandingOrders
from ledger.storage.inbox import waiting_requests
from ledger.writing.batch import Batch
from ledger.writing.live_episodes import Job, as_recorded
from ledger.writing.waiting_proposals import TooManyProposals, waiting_proposals


class ServedLedger(Ledger):
    """Every episode is an ungrouped one, whose id is unique in the run, so any request can be repeated."""

    def __init__(self, run: str, limits: Limits, **options: Any) -> None:
        super().__init__(run, **options)
        self.run, self._limits, self._closing, self._is_crowded = run, limits, threading.Lock(), False
        try:
            self._writer.write()  # a new run's start, so that commands can find it
            self._step_began = _last_closing(History(self._writer.store))
        except BaseException:
            self._writer.close()
            raise

    @property
    def is_open(self) -> bool:
        return not self._writer.closed

    @property
    def open_episodes(self) -> int:
        """Those that do not count yet, and so are held in memory."""
        return self._writer.episodes.traffic.held

    @property
    def is_step_full(self) -> bool:
        return max(self._writer.episodes.begun, self._writer.episodes.reported) >= self._limits.step_episodes

    def has_room(self, episodes: int) -> bool:
        return self.open_episodes + episodes <= self._limits.open_episodes

    def commit_all(self, jobs: Sequence[Job[Any]]) -> Sequence[Any]:
        return self._episodes.batcher.run_all(jobs)

    def advise_all(self, requests: Sequence[SkillRequest]) -> list[list[bodies.Advice] | Exception]:
        results: dict[SkillRequest, list[bodies.Advice] | Exception] = dict(
            embed_together(self.adviser, requests)
        )
        embedded = [request for request in requests if request not in results]
        operations = [self._episodes.handing_out(request.episodes, request.draw) for request in embedded]
        drawn = self._episodes.run_all(operations, expected=[request.episodes[0].id for request in embedded])
        for request, each in zip(embedded, drawn, strict=True):
            results[request] = each if isinstance(each, Exception) else request.advice(*each)
        return [results[request] for request in requests]

    def picking_up(self, name: str) -> Job[Episode]:
        """Unlike `episode`, it keeps nothing in memory."""
        return lambda batch: as_recorded(batch.handle([Assign(id=name)])[0], batch)

    def require_room(self, name: str, episodes: int, batch: Batch) -> None:
        """An episode that has begun already needs none."""
        if not (self.has_room(episodes) or batch.find((name, None))):
            self._is_crowded, limit = True, self._limits.open_episodes
            raise Overloaded(f"At most {limit:,} episodes may be open. Report on them, or give them up.")

    def reporting(self, name: str, ending: bodies.EpisodeEnding) -> Job[object]:
        def job(batch: Batch) -> object:
            commands: list[Command] = []
            if ending.unfinished == "unserved" and not batch.find((name, None)):
                self.require_room(name, 1, batch)
                commands.append(Begin(id=name))  # its request never came, and the audit counts it
            if ending.received is not None:
                commands.append(Acknowledge(id=name, assignments=ending.received))
            if outcome := ending.outcome:
                commands.append(Report(id=name, outcome=outcome))
            return batch.handle(commands)

        return job

    def close_now(self, step: int | None) -> bodies.Closed:
        """With no `step`, a repeat is known by there being nothing to close."""
        with self._closing:
            if step is not None and step > self.step + 1:
                raise Conflict(f"Step {step} cannot be closed, as step {self.step + 1} is open.")
            if self._has_news() if step is None else step > self.step:
                self._next_step()
            return bodies.Closed(step=self.step, head=self.head)

    def keep_up(self) -> None:
        """Take in operators' acts, and close the step if it is due."""
        self.take_inbox()
        with self._closing:
            age = self._clock() - self._step_began
            if self.is_step_full or (self._is_crowded and age >= CROWDED_SECONDS and self._has_news()):
                self._next_step()
            elif age >= self._limits.step_seconds:
                # With no news, an episode that is awaited may still have outlasted the patience.
                if self._has_news() or self.open_episodes:
                    self._next_step()
                self._step_began = self._clock()

    def _next_step(self) -> None:
        self.close_step()
        self._step_began, self._is_crowded = self._clock(), False

    def propose_one(self, proposal: bodies.Proposal) -> bool:
        fields = proposal.model_dump(include={"level", "family", "replaces"})
        text = SkillText(**proposal.model_dump(include=set(SkillText.model_fields)))
        candidate = Candidate(**fields, text=text, origin=Origin(proposal.author, proposal.episodes))
        try:
            return self.propose(candidate)
        except (ProposalRefused, TooManyProposals):
            raise
        except Exception as error:  # such as the embedder's
            raise Halted(describe(error)) from None

    def skills(self) -> bodies.SkillList:
        self.take_inbox()
        return self._with_verdicts(self.view.texts)

    @locked
    def _with_verdicts(self, texts: Mapping[str, SkillText]) -> bodies.SkillList:
        library = self._writer.library
        rules = library.rules
        states = [
            bodies.ListedSkill(
                id=name,
                level=skill.level,
                family=skill.family,
                status=library.status(skill, rules),
                verdict=skill.verdict.finding,
                interval=skill.verdict.interval,
                text=texts.get(name),
            )
            for name, skill in library.members.items()
        ]
        return bodies.SkillList(step=self.step, skills=states)

    @locked
    def holds_already(self, act: bodies.Act) -> bool:
        """Whether an act has nothing left to change, as when it is sent again."""
        library = self._writer.library
        if act.pattern is not None:
            return (act.pattern in StandingOrders(self._writer.store).patterns()) == (act.act == "deny")
        if not (skill := library.admitted(names.current(library, act.skill or ""))):
            return False
        if act.act == "release":
            return all(
                each.id not in (*library.quarantined, *library.banned)
                for each in names.versions(library, skill.id)
            )
        return act.act == "approve" and skill.fate is None and not skill.pending

    @locked
    def has_taken_inbox(self) -> bool:
        return all(each.act == "import" for each in waiting_requests(self._writer.store).values())

    @locked
    def _has_news(self) -> bool:
        return self._writer.open_step.under_way or bool(waiting_proposals(self._writer.store))


def _last_closing(history: History) -> float:
    """Its time, or that of the run's start, so that a restart does not put the next one off."""
    store = history.store
    link = store.link_at(history.end_of(history.last_step)) if history.last_step else next(store.links())
    return datetime.fromisoformat(link.time).timestamp()
