"""A whole trial: rounds of pairs until all is decided or a limit is met, then the confirmation."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from ledger.errors import Halted, LedgerError
from ledger.rules.trial import goes_first
from ledger.state.history import History
from ledger.storage.location import Run
from ledger.trial.agents import Agent, Job, JobResult
from ledger.trial.analysis import tasks_to_show
from ledger.trial.budget import Budget
from ledger.trial.design import Design, round_size
from ledger.trial.plan import Plan, TrialOptions, plan
from ledger.trial.progress import FIRST_FEW, Progress
from ledger.trial.record import Group, Record, open_record
from ledger.trial.results import Stop, TrialResults, confirmation_of, results_of, set_to_keep
from ledger.trial.runs import CONFIRMATION, PAIR, AgentRun, groups_of
from ledger.trial.skills import TrialSkills
from ledger.trial.tasks import TrialTask


def run_trial(
    skills: TrialSkills,
    tasks: Sequence[TrialTask],
    out: Run,
    agent: Agent,
    options: TrialOptions,
    say: Callable[[str], None],
) -> TrialResults:
    """Begins or continues the trial in `out`. `say` is given each line of the plan and the progress."""
    planned = plan(options, skills, len(tasks))
    with open_record(out, skills, tasks, agent.terms, options.seed) as record:
        schedule = _Schedule(record, skills, options, planned, agent.jobs, say)
        agent.play(schedule.exchange)
        results = results_of(History(record.writer.store), record.writer.library, record.runs)
    return replace(results, plan=planned, stopped=schedule.stopped)


class _Schedule:
    def __init__(
        self,
        record: Record,
        skills: TrialSkills,
        options: TrialOptions,
        plan: Plan,
        jobs: int,
        say: Callable[[str], None],
    ) -> None:
        self._record, self._skills, self._options, self._jobs = record, skills, options, jobs
        self._useful_gain = record.writer.library.rules.settings.useful_gain
        self._design = Design(len(record.tasks), options.per_run, self._useful_gain, options.seed, self._coin)
        self._budget = Budget(options, plan, record.runs)
        self._progress = Progress(record, options, plan, self._budget, say)
        self._interrupted = self._pick_up()
        self._round = self._groups_of_round()
        self._broken: list[str] = []
        """The tasks of the runs that have broken since the last one that was scored."""
        self.stopped: Stop | None = None

    def exchange(self, results: Sequence[JobResult], room: int) -> list[Job]:
        runs, self._interrupted = self._interrupted, []
        runs += self._record.write(results, self._take(room - len(runs)))
        for each in results:
            self._note(self._record.open[each.job.id])
        if self._record.open and all(run.is_over for run in self._record.open.values()):
            self._record.close_round()
            self._progress.round_closed()
            self._round = self._groups_of_round()
            runs += self._record.write([], self._take(room))
        return [*map(self._job, runs)]

    def _pick_up(self) -> list[AgentRun]:
        """The runs that an earlier command began. One whose skill an operator has since held back is lost."""
        waiting = [run for run in self._record.open.values() if not run.is_over]
        lost = [run for run in waiting if not all(map(self._record.writer.library.may_use, run.given))]
        self._record.write([JobResult(self._job(run), None, ()) for run in lost], [])
        return [run for run in waiting if run not in lost]

    def _job(self, run: AgentRun) -> Job:
        return Job(
            run.id, self._record.tasks[self._record.places[run.task_id]], self._skills.for_run(run.given)
        )

    def _take(self, room: int) -> list[Group]:
        groups = []
        while room > 0 and (group := next(self._round, None)):
            groups.append(group)
            room -= len(group)
            self._budget.begun[group[0][0].id[0]] += len(group)
        return groups

    def _note(self, run: AgentRun) -> None:
        self._budget.spend(run)
        self._progress.run_ended(run)
        self._broken = [*self._broken, run.task_id] if run.score is None else []
        if len(self._broken) >= FIRST_FEW and len({*self._broken}) >= min(2, len(self._record.tasks)):
            raise Halted(
                f"{len(self._broken)} runs in a row broke at every attempt, as in an outage. "
                f"`replay episode {self._record.writer.store.location} {run.id}` shows the last. "
                "Give the same command again to go on."
            )
        is_free = "cost" not in self._budget.totals and not self._broken and self._budget.over >= FIRST_FEW
        if self._options.max_cost and is_free:
            raise LedgerError(
                "There is a limit on the cost, but the runs report none. Have the agent or the grader end "
                'with a line such as {"success": true, "metrics": {"cost": 0.02}}, or drop the limit.'
            )

    def _groups_of_round(self) -> Iterator[Group]:
        """Those that the open step still lacks. It holds pairs or a part of the confirmation, never both."""
        kinds = {name[0] for name in self._record.open}
        is_decided = all(each is None or each.is_decided for each in self._record.verdicts())
        self.stopped = "decided" if is_decided else self._budget.limit_on_pairs()
        if not self.stopped and CONFIRMATION not in kinds:
            yield from self._pairs()
        elif self.stopped and PAIR not in kinds:
            yield from self._confirmation()

    def _pairs(self) -> Iterator[Group]:
        record = self._record
        planned = self._design.pairs(record.step, record.pairs, record.verdicts())
        size = round_size(len(record.pairs), self._jobs)
        for pair in islice(planned, len(record.open) // 2, size):
            yield record.pair(pair)
            if self._budget.limit_on_pairs():
                return

    def _confirmation(self) -> Iterator[Group]:
        record, library = self._record, self._record.writer.library
        keep = frozenset(set_to_keep(library, record.names, record.pairs)[0])
        everything = frozenset(filter(library.may_use, record.names))
        sets = [*dict.fromkeys([keep, everything, frozenset()])]
        so_far = confirmation_of(record.closed, keep, everything, self._useful_gain)
        if len(sets) < 2 or (so_far and so_far.is_decided):
            return
        # No run is spent on a confirmation that even the largest gain could not bring to a verdict.
        played = sum(group[0].given == keep for group in groups_of(record.runs, CONFIRMATION))
        if not self._budget.allows_confirmation(len(sets) * max(tasks_to_show(1.0) - played, 1)):
            return
        order = np.random.default_rng(self._options.seed).permutation(len(record.tasks)).tolist()
        closed, begun = (len(groups_of(runs, CONFIRMATION)) for runs in (record.closed, record.runs))
        for number in range(begun, closed + round_size(closed, self._jobs)):
            if not self._budget.allows_confirmation(len(sets)):
                return
            yield record.confirmation(number, order[number % len(order)], sets)

    def _coin(self, step: int, pair: int, skill: int) -> bool:
        return goes_first(self._options.seed, step, f"{PAIR}{pair}", self._record.names[skill])
