"""What discounting has left of old evidence. Each step may have a discount of its own."""

import math
from collections.abc import Iterable


class Fading:
    """`discounts` are those of the steps after `start`."""

    def __init__(self, start: int = 0, discounts: Iterable[float] = ()) -> None:
        self._start, self._logs = start, [0.0]
        for discount in discounts:
            self.add(discount)

    def add(self, discount: float) -> None:
        self._logs.append(self._logs[-1] + math.log(discount))

    def left(self, since: int, until: int) -> float:
        """The share of one step's evidence that still counts after a later step."""
        return math.exp(self._logs[until - self._start] - self._logs[since - self._start])
