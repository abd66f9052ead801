"""Opening the run and the socket, and running the service on them."""

import logging
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

import uvicorn

from ledger.common.validation import overridden, validated
from ledger.core.settings import Settings
from ledger.errors import LedgerError, NoSuchRun, WriterBusy
from ledger.guards import Guards
from ledger.retrieval.embedding import CachedEmbedder, recorded_embedder
from ledger.rules import DEFAULT_RULES
from ledger.rules.types import not_loaded
from ledger.runs import Reader
from ledger.service.access import WORKER_TOKEN, Tokens, is_loopback
from ledger.service.app import application
from ledger.service.limits import Limits
from ledger.service.served import ServedLedger
from ledger.service.service import Service
from ledger.storage.location import locate

Opener = partial[ServedLedger]
MAX_CONNECTIONS = 4096


def opener(
    run: str, limits: Limits, rules: str | None, changes: Sequence[str], embedder: str | None, guards: Guards
) -> Opener:
    """A run goes on as it was started, but for what is given."""
    start = None
    with suppress(NoSuchRun), Reader(run) as reader:
        start = (library := reader.library()).run
        if start and not rules and library.rules.not_loaded:
            raise not_loaded(start.rules)
    keeps_embedder = start is not None and embedder in (None, start.embedder)
    if start and keeps_embedder:
        model = recorded_embedder(start)
    else:
        model = CachedEmbedder(embedder) if embedder else None
    settings = start.settings.model_dump() if start and rules in (None, start.rules) else {}
    if not keeps_embedder:
        settings.pop("min_similarity", None)
    return partial(
        ServedLedger,
        run,
        limits,
        embedder=model,
        rules=rules or (start.rules if start else DEFAULT_RULES),
        settings=validated(Settings, overridden(settings, changes), "--set"),
        guards=guards,
        **start.model_dump(include={"seed", "config"}) if start else {},
    )


def serve(opening: Opener, host: str, port: int, announce: Callable[[str], None]) -> None:
    tokens = Tokens.from_environment()
    if not (is_loopback(host) or tokens.worker):
        raise LedgerError(
            f"Others could reach {host!r}, so set {WORKER_TOKEN} to a secret of your own first."
        )
    with _listening(host, port) as listener:
        if model := opening.keywords["embedder"]:
            model.embed(["No request should wait for the model to load."])
        ledger = _first_ledger(opening)
        if ledger and not ledger.view.size:
            logging.getLogger("ledger").warning("%s has no skills. `ledger sync` adds some.", ledger.location)
        announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}")
        sys.stdout.flush()
        with suppress(KeyboardInterrupt):
            http_server(Service(opening, ledger), tokens).run([listener])


def http_server(service: Service, tokens: Tokens) -> uvicorn.Server:
    config = uvicorn.Config(
        application(service, tokens),
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        limit_concurrency=MAX_CONNECTIONS,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=20,
    )
    return uvicorn.Server(config)


def _first_ledger(opening: Opener) -> ServedLedger | None:
    """On a database server, a second instance stands by."""
    try:
        return opening()
    except WriterBusy:
        if locate(opening.args[0]).file:
            raise
        return None


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        cause = str(error).rstrip(".")
        raise LedgerError(f"Cannot listen on {host!r}, port {port}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
