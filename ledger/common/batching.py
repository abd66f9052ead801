"""Group commit: the calls that arrive during one write to the disk share the next."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from threading import Condition
from typing import Any, Generic, TypeVar, cast

from ledger.common.locking import Lock
from ledger.errors import Halted

_Batch = TypeVar("_Batch")
_Result = TypeVar("_Result")


@dataclass(slots=True)
class _QueuedJob:
    job: Callable[[Any], object]
    result: object = None
    error: Exception | None = None
    done: bool = False


def unwrapped(result: _Result | Exception) -> _Result:
    if isinstance(result, Exception):
        raise result
    return result


class Batcher(Generic[_Batch]):
    """One of the waiting threads runs the jobs of all, under `lock` and in a `batch` that commits them."""

    def __init__(self, lock: Lock, batch: Callable[[], AbstractContextManager[_Batch]]) -> None:
        self._lock, self._batch = lock, batch
        self._waiting: list[_QueuedJob] = []
        self._turn, self._is_led = Condition(), False

    def run(self, job: Callable[[_Batch], _Result]) -> _Result:
        return unwrapped(*self.run_all([job]))

    def run_all(self, jobs: Sequence[Callable[[_Batch], _Result]]) -> list[_Result | Exception]:
        """Each job's result or error, once their batch is committed. The caller must not hold the lock."""
        self._lock.owner.require()
        calls, leads = [*map(_QueuedJob, jobs)], False
        try:
            with self._turn:
                self._waiting += calls
                self._turn.wait_for(lambda: all(call.done for call in calls) or not self._is_led)
                if not all(call.done for call in calls):
                    leads = self._is_led = True
            if leads:
                self._lead()
        finally:
            if leads:
                with self._turn:
                    self._is_led = False
                    self._turn.notify_all()
        return [call.error or cast(_Result, call.result) for call in calls]

    def _lead(self) -> None:
        with self._lock:
            with self._turn:
                calls, self._waiting = self._waiting, []
            try:
                with self._batch() as batch:
                    for call in calls:
                        try:
                            call.result = call.job(batch)
                        except Exception as error:
                            call.error = error
            except BaseException as error:
                for call in calls:
                    call.error = error if isinstance(error, Exception) else Halted("A write was interrupted.")
                raise
            finally:
                for call in calls:
                    call.done = True
