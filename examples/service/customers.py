"""Simulated customers and a stand-in for an agent: python examples/service/customers.py [TICKETS]

Asking for the order number solves more tickets, promising a refund solves fewer, and nothing else matters.
"""

import os
import random
import sys
from concurrent.futures import ThreadPoolExecutor

from ledger import Client

ledger = Client(os.environ.get("LEDGER_URL", "http://127.0.0.1:8420"), deadline=10)


def agent(skills: str) -> bool:
    """Whether the ticket was solved."""
    return random.random() < 0.5 + 0.5 * ("order number" in skills) - 0.5 * ("refund" in skills)


def serve(task: str) -> bool:
    episode = ledger.start_episode(task, family="delivery")
    with ledger.playing(episode):
        episode.finish(solved := agent(ledger.prompt(episode)))
    return solved


tickets = int(sys.argv[1]) if sys.argv[1:] else 400
with ledger, ThreadPoolExecutor(8) as workers:
    print(f"Solved {sum(workers.map(serve, ['My parcel is late.'] * tickets))} of {tickets} tickets.")
    ledger.close_step()
