"""The running service: it holds the run or stands by for it, and takes requests to it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar

from ledger.client import bodies
from ledger.common.loading import describe
from ledger.errors import Damaged, Halted, LedgerError
from ledger.service.lanes import Lane
from ledger.service.served import ServedLedger
from ledger.service.skill_requests import SkillRequest

TICK_SECONDS = 0.5
_T = TypeVar("_T")
_log = logging.getLogger("ledger")
_STANDING_BY = "Another instance is writing to the run, and this one stands by."
_REOPENING = "A write failed, and the run is being opened again."


class Failed(LedgerError):
    """A fault in the service itself."""


class Service:
    """`ledger` is None while another instance has the run, or after a failed write until it is open again."""

    def __init__(self, opener: Callable[[], ServedLedger], ledger: ServedLedger | None) -> None:
        self._opener, self._ledger = opener, ledger
        self._trouble = _REOPENING if ledger else _STANDING_BY
        # Outcomes have a lane of their own, so that they never wait for an embedder.
        self._skill_requests = Lane(partial(self._each_guarded, ServedLedger.advise_all))
        self._commits = Lane(partial(self._each_guarded, ServedLedger.commit_all))
        self._wake = asyncio.Event()

    @property
    def is_ready(self) -> bool:
        return self._ledger is not None and self._ledger.is_open

    @property
    def ledger(self) -> ServedLedger:
        if (ledger := self._ledger) is None or not ledger.is_open:
            raise Halted(self._trouble)
        return ledger

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        ticking = asyncio.create_task(self._tick_for_ever())
        try:
            yield
        finally:
            ticking.cancel()
            self._skill_requests.close()
            self._commits.close()
            try:
                if self._ledger:
                    self._ledger.close()
            except LedgerError as error:  # all that was acknowledged is written already
                self._complain(error)

    async def start(self, start: bodies.EpisodeStart | bodies.GroupStart) -> list[bodies.Advice]:
        request, ledger = SkillRequest.of_start(start), self.ledger
        if not ledger.has_room(size := len(request.episodes)):
            await self._commits.one(partial(ledger.require_room, request.episodes[0].id, size))
        advice: list[bodies.Advice] = await self._skill_requests.one(request)
        self._wake_if_full()
        return advice

    async def go_on(self, name: str, body: bodies.TurnRequest | bodies.ChoiceRequest) -> bodies.Advice:
        episode = await self._commits.one(self.ledger.picking_up(name))
        if isinstance(body, bodies.TurnRequest):
            episode.turn = max(body.turn - 1, 0)
            request = SkillRequest([episode], retrieves=False, observation=body.observation)
        else:
            episode.turn = body.turn
            request = SkillRequest([episode], retrieves=False, choice=body.skills)
        advice: bodies.Advice = (await self._skill_requests.one(request))[0]
        return advice

    async def report(self, endings: Sequence[tuple[str, bodies.EpisodeEnding]]) -> Sequence[object]:
        """An error for each that is refused."""
        ledger = self.ledger
        results = await self._commits.all([ledger.reporting(name, ending) for name, ending in endings])
        self._wake_if_full()
        return results

    async def call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        """Anything else that may wait for the ledger, which is its first argument."""
        return await asyncio.to_thread(self._guarded, function, *arguments)

    def _guarded(self, function: Callable[..., _T], *arguments: Any) -> _T:
        ledger = self.ledger
        try:
            return function(ledger, *arguments)
        except Exception as error:
            raise self._to_tell(error, ledger) from None

    def _each_guarded(self, function: Callable[..., Sequence[Any]], work: Sequence[Any]) -> Sequence[Any]:
        def run_all(ledger: ServedLedger) -> Sequence[Any]:
            try:
                results = function(ledger, work)
            except LedgerError as error:  # it fails all of the requests, and so is due to none
                raise Halted(str(error)) from None
            return [self._to_tell(each, ledger) if isinstance(each, Exception) else each for each in results]

        return self._guarded(run_all)

    def _to_tell(self, error: Exception, ledger: ServedLedger) -> LedgerError:
        """A client gives up on a refusal, so only the request's own fault may come as one."""
        if not isinstance(error, LedgerError):
            self._complain(error)
            return Failed("The service failed. Its log says why.") if ledger.is_open else Halted(_REOPENING)
        if isinstance(error, Halted | Damaged):
            self._complain(error)
            return Halted(str(error))
        return error if ledger.is_open else Halted(self._trouble)

    def _wake_if_full(self) -> None:
        if self._ledger and self._ledger.is_step_full:
            self._wake.set()

    async def _tick_for_ever(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._wake.wait(), TICK_SECONDS)
            self._wake.clear()
            try:
                await self._tick()
            except Exception as error:
                self._complain(error)
                await asyncio.sleep(TICK_SECONDS)  # or each request to a full step would try again

    async def _tick(self) -> None:
        if self._ledger and self._ledger.is_open:
            await asyncio.to_thread(self._ledger.keep_up)
        else:
            self._ledger = await asyncio.to_thread(self._opener)
            _log.warning("Writing to %s from step %d.", self._ledger.location, self._ledger.step + 1)
            self._trouble = _REOPENING

    def _complain(self, error: Exception) -> None:
        if (trouble := describe(error)) != self._trouble:
            _log.warning("%s", trouble)
        self._trouble = trouble
