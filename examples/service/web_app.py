"""A support desk under gunicorn, whose workers share one ledger through `ledger serve`.

    LEDGER_URL=http://127.0.0.1:8420 gunicorn --workers 4 --chdir examples/service web_app:app

POST a customer's message to /tickets/ID, and later "yes" or "no" to /tickets/ID/solved.
"""

import os
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from ledger import Client

ledger = Client(os.environ.get("LEDGER_URL", "http://127.0.0.1:8420"))


def agent(skills: str, message: str) -> str:
    """A stand-in for a model, which follows its skills."""
    return "What is your order number?" if "order number" in skills else "We are sorry to hear that."


def app(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
    body = request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0)).decode()
    match request["PATH_INFO"].split("/"):
        case ["", "tickets", ticket]:
            episode = ledger.start_episode(body, id=ticket, family="delivery")
            with ledger.playing(episode):
                status, reply = "200 OK", agent(ledger.prompt(episode), body)
        case ["", "tickets", ticket, "solved"]:  # any worker may get this one
            if ledger.report(ticket, success=body == "yes"):
                status, reply = "200 OK", "Thank you."
            else:
                status, reply = "503 Service Unavailable", "Your answer was not recorded. Please try again."
        case _:
            status, reply = "404 Not Found", "There is no such page."
    respond(status, [("Content-Type", "text/plain; charset=utf-8")])
    return [reply.encode()]
