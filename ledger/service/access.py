"""Who may call the service, and how much. It runs before a body is read."""

import asyncio
import hmac
import os
from dataclasses import dataclass, field
from ipaddress import ip_address
from time import perf_counter
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ledger.errors import LedgerError
from ledger.service.metrics import ServiceMetrics

WORKER_TOKEN, OPERATOR_TOKEN = "LEDGER_TOKEN", "LEDGER_OPERATOR_TOKEN"
MAX_BODY_BYTES = 2**20
MAX_IN_FLIGHT = 512
BODY_SECONDS = 10.0
_OPEN_PATHS = ("/health", "/ready", "/openapi.json")


@dataclass(frozen=True)
class Tokens:
    """An operator may do all that a worker may. With no worker's token, loopback is the only guard."""

    worker: str | None = field(default=None, repr=False)
    operator: str | None = field(default=None, repr=False)

    @classmethod
    def from_environment(cls) -> "Tokens":
        worker, operator = (
            os.environ.get(name, "").strip() or None for name in (WORKER_TOKEN, OPERATOR_TOKEN)
        )
        if worker and worker == operator:
            raise LedgerError(f"{WORKER_TOKEN} and {OPERATOR_TOKEN} must differ, or any worker could redact.")
        return cls(worker, operator)


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def refusal(status: int, detail: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
    return JSONResponse({"detail": detail}, status, headers.get(status))


class AccessControl:
    def __init__(self, app: ASGIApp, tokens: Tokens, metrics: ServiceMetrics) -> None:
        self._app, self._tokens, self._metrics = app, tokens, metrics
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = perf_counter()

        async def counted_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "path_format", "none")
                self._metrics.answered(route, message["status"], perf_counter() - started)
            await send(message)

        if refused := self._refused(scope["path"], Headers(scope=scope)):
            await refused(scope, receive, counted_send)
            return
        self._in_flight += 1
        try:
            body = await _read(receive, Headers(scope=scope))
            if isinstance(body, Response):
                await body(scope, receive, counted_send)
            else:
                await self._app(scope, _replaying(body, receive), counted_send)
        finally:
            self._in_flight -= 1

    def _refused(self, path: str, headers: Headers) -> Response | None:
        # A page's requests carry these, and one that rebinds its own name to loopback still sends that name.
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            return refusal(403, "Requests from web pages are refused.")
        if not self._tokens.worker and not is_loopback(_host_name(headers.get("host", ""))):
            return refusal(403, f"With no {WORKER_TOKEN}, the service answers only to a loopback address.")
        if path in _OPEN_PATHS:
            return None
        scheme, _, given = headers.get("authorization", "").partition(" ")
        is_worker, is_operator = (
            bool(token and scheme.lower() == "bearer")
            and hmac.compare_digest(given.strip().encode("latin-1"), os.fsencode(token or ""))
            for token in (self._tokens.worker, self._tokens.operator)
        )
        if self._tokens.worker and not (is_worker or is_operator):
            return refusal(401, "The bearer token is missing or wrong.")
        if path.startswith("/v1/acts") and not is_operator:
            if not self._tokens.operator:
                return refusal(403, f"Operators' acts are off, as the service has no {OPERATOR_TOKEN}.")
            return refusal(403 if is_worker else 401, "This needs the operator's token.")
        if self._in_flight >= MAX_IN_FLIGHT:
            return refusal(503, f"The service has {MAX_IN_FLIGHT} requests in hand. Try again shortly.")
        return None


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


async def _read(receive: Receive, headers: Headers) -> bytes | Response:
    body, too_large = bytearray(), f"A body may have at most {MAX_BODY_BYTES:,} bytes."
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while True:
                message = await receive()
                if message["type"] == "http.disconnect":  # or what had come would be taken for the whole
                    return refusal(408, "The body was cut off.")
                body += message.get("body", b"")
                if len(body) > MAX_BODY_BYTES:
                    return refusal(413, too_large)
                if not message.get("more_body"):
                    break
    except TimeoutError:
        return refusal(408, f"The body did not arrive within {BODY_SECONDS:g} seconds.")
    if body and not headers.get("content-type", "").lower().startswith("application/json"):
        return refusal(415, "Send the body as JSON, with the header Content-Type: application/json.")
    return bytes(body)


def _replaying(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay
