"""What a trial has spent, and whether it may begin more runs."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Literal

from ledger.trial.plan import CONFIRMATION_SHARE, Plan, TrialOptions
from ledger.trial.runs import CONFIRMATION, PAIR, AgentRun

Limit = Literal["runs", "time", "cost"]
_LEAST_CONFIRMATION = 60


class Budget:
    """A run counts from when it is begun. Until it is over, it is taken to cost what the others did."""

    def __init__(self, options: TrialOptions, plan: Plan, runs: Iterable[AgentRun]) -> None:
        self._options, self._plan, self._start = options, plan, time.monotonic()
        self.begun, self.totals = Counter[str](), dict[str, float]()
        self.over = self._priced = 0
        for run in runs:
            self.begun[run.id[0]] += 1
            if run.is_over:
                self.spend(run)
        self.earlier = self.over
        """The runs that were over before this command began."""

    @property
    def seconds(self) -> float:
        """Since this command began."""
        return time.monotonic() - self._start

    @property
    def seconds_of_run(self) -> float:
        """What a run adds to this command's time. It is 0 until one has ended."""
        return self.seconds / (self.over - self.earlier) if self.over > self.earlier else 0.0

    @property
    def cost_of_run(self) -> float:
        """On average over those that reported one. A run that ran out of time did not, and was not free."""
        return self.totals.get("cost", 0.0) / max(self._priced, 1)

    def spend(self, run: AgentRun) -> None:
        self.over += 1
        self._priced += "cost" in run.metrics
        for name, value in run.metrics.items():
            self.totals[name] = self.totals.get(name, 0.0) + value

    def limit_on_pairs(self) -> Limit | None:
        """The one that another pair would pass. Pairs leave the confirmation its share of each."""
        reserved = max(self._plan.confirmation_runs, self.begun[CONFIRMATION])
        if self.begun[PAIR] + 2 > self._plan.max_runs - reserved:
            return "runs"
        return self._passed(2, 1 - CONFIRMATION_SHARE if reserved else 1)

    def allows_confirmation(self, runs: int) -> bool:
        """A trial that was decided early gets a short one, however large its budget."""
        left = self._plan.max_runs - self.begun[PAIR]
        most = min(self._plan.confirmation_runs, left, max(self.begun[PAIR] // 2, _LEAST_CONFIRMATION))
        is_too_much = self._passed(runs, 1, runs * self.seconds_of_run)
        return self.begun[CONFIRMATION] + runs <= most and not is_too_much

    def _passed(self, runs: int, share: float, seconds: float = 0.0) -> Limit | None:
        cost = self.cost_of_run * (self.begun.total() + runs)
        if self._options.max_cost and round(cost, 9) > share * self._options.max_cost:
            return "cost"
        if self._options.max_minutes and self.seconds + seconds >= share * 60 * self._options.max_minutes:
            return "time"
        return None
