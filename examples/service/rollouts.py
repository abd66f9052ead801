"""An RL loop whose rollouts run in other processes: python examples/service/rollouts.py

The policy is a toy: its chance of asking for the order number unprompted, which rises as that is rewarded.
"""

import os
import random
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean

from ledger import Client

STEPS, GROUPS = 4, 6
ledger = Client(os.environ.get("LEDGER_URL", "http://127.0.0.1:8420"), deadline=5)


def roll_out(policy: float, version: int) -> list[bool]:
    """One group, in a worker."""
    rewards = []
    for episode in ledger.start_group("My parcel is late.", family="delivery", policy=f"update {version}"):
        with ledger.playing(episode):
            rewards.append("order number" in ledger.prompt(episode) or random.random() < policy)
            episode.finish(rewards[-1])
    return rewards


def main() -> None:
    policy = 0.05
    with ledger, ProcessPoolExecutor(2, initializer=random.seed) as workers:
        for version in range(STEPS):
            groups = workers.map(roll_out, [policy] * GROUPS, [version] * GROUPS)
            success = fmean(reward for group in groups for reward in group)
            policy += 0.1 * (success - policy)
            print(f"Step {ledger.close_step()}: {success:.0%} solved.")


if __name__ == "__main__":
    main()
