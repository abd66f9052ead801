"""A world's clock, and the outcomes that are on their way to the ledger."""

from collections.abc import Sequence
from heapq import heappop, heappush

import numpy as np

from ledger import Episode
from trainer.simulation.world import Delays


class DelayedOutcomes:
    def __init__(self, delays: Delays, seed: int) -> None:
        self._delays, self._rng = delays, np.random.default_rng([seed, 3])
        self._hours, self._sent = 0.0, 0
        self._underway: list[tuple[float, int, Episode, bool, float | None]] = []

    def clock(self) -> float:
        return 3600 * self._hours

    def delivered(self, finished: Sequence[tuple[Episode, bool, float | None]]) -> list[Episode]:
        """Send a step's outcomes, let its time pass, and finish the episodes whose outcomes arrive."""
        delays, arrived = self._delays, []
        for (episode, won, score), (luck, wait) in zip(
            finished, self._rng.random((len(finished), 2)).tolist(), strict=True
        ):
            if luck >= delays.unreported:
                least, most = delays.win_delay if won else delays.loss_delay
                self._sent += 1
                heappush(
                    self._underway,
                    (self._hours + least + wait * (most - least), self._sent, episode, won, score),
                )
        self._hours += delays.hours_per_step
        while self._underway and self._underway[0][0] <= self._hours:
            *_, episode, won, score = heappop(self._underway)
            episode.finish(won, score=score)
            arrived.append(episode)
        return arrived
