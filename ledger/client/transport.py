"""Requests to whichever instance of the service is the writer. None holds its caller past a deadline."""

import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

import urllib3
from pydantic import BaseModel, ValidationError

from ledger.errors import Halted, LedgerError

_KEPT_CONNECTIONS = 64
_LATE = "The ledger's service did not answer in time."
_T = TypeVar("_T")
_M = TypeVar("_M", bound=BaseModel)


class Refused(LedgerError):
    """The service answered with a status below 500, and wrote nothing."""


class Transport:
    def __init__(self, urls: Sequence[str], token: str) -> None:
        if not urls or not all(each.lower().startswith(("http://", "https://")) for each in urls):
            raise LedgerError("The service's address must start with http:// or https://.")
        if not (token.isascii() and token.isprintable()):
            raise LedgerError("The token must be printable ASCII.")
        self._urls = [url.rstrip("/") for url in urls]
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["Authorization"] = f"Bearer {token}"
        self._pools: dict[int, urllib3.PoolManager] = {}
        """By process, as a forked child must not use its parent's connections."""

    def send(self, path: str, body: object, model: type[_M], seconds: float) -> Callable[[], _M]:
        """Start a POST, or with no `body` a GET. The result is a function that waits for the reply.

        The request has a thread, as a socket's timeout bounds neither a name's look-up nor a slow reply.
        """
        until, data = time.monotonic() + seconds, None if body is None else json.dumps(body).encode()
        reply = on_a_thread(lambda: self._call(path, data, until))

        def wait() -> _M:
            try:
                return model.model_validate_json(reply.result(until - time.monotonic()))
            except TimeoutError:
                raise Halted(_LATE) from None
            except ValidationError:
                raise Halted("What answered is not the ledger's service.") from None

        return wait

    def close(self) -> None:
        if pool := self._pools.pop(os.getpid(), None):
            pool.clear()

    def _call(self, path: str, data: bytes | None, until: float) -> bytes:
        """Each address is tried twice, as a kept connection may be dead."""
        if (process := os.getpid()) not in self._pools:
            self._pools[process] = urllib3.PoolManager(
                maxsize=_KEPT_CONNECTIONS, retries=False, headers=self._headers
            )
        problem, urls, pool = "", self._urls, self._pools[process]
        for url in [*urls, *urls]:
            if (left := until - time.monotonic()) <= 0:
                raise Halted(_LATE)
            try:
                reply = pool.request("GET" if data is None else "POST", url + path, data, timeout=left)
            except urllib3.exceptions.HTTPError as error:
                problem = type(error).__name__
                self._urls = [*(each for each in urls if each != url), url]
                continue
            if reply.status == 200:
                self._urls = [url, *(each for each in urls if each != url)]
                return reply.data
            problem = reply.data[:500].decode(errors="replace")
            if reply.status < 500:
                raise Refused(f"The ledger's service answered {reply.status}. {problem}")
        raise Halted(f"The ledger's service cannot be reached. {problem}")


def on_a_thread(call: Callable[[], _T]) -> Future[_T]:
    """A pool would queue calls past their deadlines, and refuse them once the main thread has ended."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    Thread(target=run, name="ledger request", daemon=True).start()
    return future
