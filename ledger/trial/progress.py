"""What a trial says while it runs."""

import sys
from collections.abc import Callable

from ledger.common.console import printable
from ledger.common.text import counted
from ledger.trial.budget import Budget
from ledger.trial.plan import Plan, TrialOptions
from ledger.trial.record import Record
from ledger.trial.results import ALL_EQUAL, change_verdict, equal_results
from ledger.trial.runs import CONFIRMATION, AgentRun
from ledger.trial.text import duration, effect_in_points, plan_as_text

FIRST_FEW = 4
"""So many runs give a first idea of their time and cost, and so many that break in a row are an outage."""
_QUIET_SECONDS = 10.0


def to_stderr(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


class Progress:
    def __init__(
        self, record: Record, options: TrialOptions, plan: Plan, budget: Budget, say: Callable[[str], None]
    ) -> None:
        self._record, self._options, self._budget, self._say = record, options, budget, say
        self._said_at, self._is_confirming = 0.0, False
        self._scored = sum(run.score is not None for run in record.runs)
        self._findings = [each and each.finding for each in record.verdicts()]
        for line in plan_as_text(plan).splitlines():
            say(line)
        if budget.over:
            say(f"Going on after {counted(budget.over, 'run')}.")

    def run_ended(self, run: AgentRun) -> None:
        over, most = self._budget.over, self._options.max_runs
        if run.score is None:
            self._say(f"Run {run.id}, on the task {run.task_id}, broke at every attempt and is not scored.")
        else:
            self._scored += 1
            if self._scored == ALL_EQUAL and (warning := equal_results(self._record.runs)):
                self._say(f"Warning: {warning}")
        if over - self._budget.earlier == FIRST_FEW and over < most:
            self._say(self._forecast())
        elif run.id.startswith(CONFIRMATION) and not self._is_confirming:
            self._is_confirming = True
            self._say("Confirming the set to keep on fresh runs.")
        elif self._budget.seconds - self._said_at >= _QUIET_SECONDS:
            self._said_at = self._budget.seconds
            decided = sum(each not in (None, "undecided") for each in self._findings)
            self._say(
                f"{over:,} of {most:,} runs; {decided} of {counted(len(self._findings), 'skill')} decided."
            )

    def round_closed(self) -> None:
        library, verdicts = self._record.writer.library, self._record.verdicts()
        for name, verdict, was in zip(self._record.names, verdicts, self._findings, strict=True):
            if verdict and verdict.finding != was:
                shown = change_verdict(library, name)
                effect = effect_in_points(shown.effect, shown.interval)
                self._say(f"After {self._budget.over:,} runs: {name}: {shown.finding}, {effect}.")
        self._findings = [each and each.finding for each in verdicts]

    def _forecast(self) -> str:
        over, totals, options = self._budget.over, self._budget.totals, self._options
        left, each = options.max_runs - over, self._budget.seconds_of_run
        if options.max_cost and self._budget.cost_of_run > 0:
            left = min(left, int(options.max_cost / self._budget.cost_of_run) - over)
        if options.max_minutes:
            left = min(left, int((60 * options.max_minutes - self._budget.seconds) / each))
        left = max(left, 0)
        parts = [f"take about {duration(left * each)}"]
        if "cost" in totals:
            parts.append(f"cost about {left * self._budget.cost_of_run:,.2f}")
        if "tokens" in totals:
            parts.append(f"use about {left * totals['tokens'] / over:,.0f} tokens")
        return f"The limits allow {counted(left, 'more run')}, which would {' and '.join(parts)}."
