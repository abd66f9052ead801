import json
import os
import socket
import subprocess
import time
from contextlib import contextmanager
from functools import partial
from threading import Thread

import urllib3

from ledger import Settings
from ledger.service.access import Tokens
from ledger.service.limits import Limits
from ledger.service.served import ServedLedger
from ledger.service.server import http_server
from ledger.service.service import Service
from tests.support import ROOT, as_json, command

SKILLS = ROOT / "examples" / "service" / "skills"
TOKENS = {"LEDGER_TOKEN": "for-workers", "LEDGER_OPERATOR_TOKEN": "for-operators"}
SIMILAR = Settings(min_similarity=0.3)
OPERATOR = TOKENS["LEDGER_OPERATOR_TOKEN"]
SECRET = "postgresql://shop:" + "Zq8vT3xw" * 2 + "@db.internal/orders"


class Served:
    """A service, and its `process` if it has one of its own."""

    def __init__(self, url, run, token, process=None):
        self.url, self.run, self.token, self.process = url, run, token, process
        self.port = self.url.rpartition(":")[2]
        self._pool = urllib3.PoolManager(retries=False, maxsize=32, timeout=60)

    def request(self, path, body=None, token=None, headers=(), **options):
        headers = {"Authorization": f"Bearer {token or self.token}", **dict(headers)}
        method = "GET" if body is None and not options else "POST"
        return self._pool.request(method, self.url + path, json=body, headers=headers, **options)

    def call(self, path, body=None, **options):
        reply = self.request(path, body, **options)
        assert reply.status == 200, reply.data
        return reply.json()

    def stop(self):
        self.process.terminate()
        self.process.wait(30)


@contextmanager
def serving(run, *arguments, tokens=TOKENS, **options):
    environment = {name: value for name, value in os.environ.items() if name not in TOKENS} | tokens
    start = command("ledger", "serve", run, "--port", 0, "--json", *arguments)
    with subprocess.Popen(start, stdout=subprocess.PIPE, env=environment, cwd=ROOT, **options) as process:
        try:
            yield Served(
                json.loads(process.stdout.readline())["url"], run, tokens.get("LEDGER_TOKEN"), process
            )
        finally:
            process.kill()


@contextmanager
def serving_here(run, embedder=None, **limits):
    """On a thread of this process, which is far quicker to start."""
    opening = partial(
        ServedLedger, str(run), Limits(**limits), embedder=embedder, settings=embedder and SIMILAR
    )
    server = http_server(Service(opening, opening()), Tokens(*TOKENS.values()))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        served = Served(f"http://127.0.0.1:{listener.getsockname()[1]}", run, TOKENS["LEDGER_TOKEN"])
        (thread := Thread(target=server.run, args=[[listener]])).start()
        try:
            yield served
        finally:
            server.should_exit = True
            thread.join()


def stocked(run):
    as_json("ledger", "import", run, SKILLS, "--author", "tests")
    return run


def play(service, name, **fields):
    advice = service.call("/v1/episodes", {"id": name, "task": "My parcel is late.", **fields})
    service.call(f"/v1/episodes/{name}/outcome", {"success": "order number" in advice["prompt"]})
    return advice


def act(service, act, **subject):
    body = {"act": act, "author": "ops", "reason": "a test", **subject}
    return service.call("/v1/acts", body, token=OPERATOR)


def eventually(holds, seconds=30):
    until = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < until
        time.sleep(0.05)
