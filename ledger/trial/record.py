"""Writes a trial to its ledger, by the commands of an episode's lifecycle."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256

from pydantic import JsonValue

from ledger.core import events as ev
from ledger.core.commands import Assign, Begin, Command, Report
from ledger.core.settings import Settings
from ledger.core.verdicts import Verdict
from ledger.errors import LedgerError
from ledger.guards.credentials import without
from ledger.rules.trial import HELD, mirrored
from ledger.runs import Reader, run_exists
from ledger.state.history import History
from ledger.storage.inbox import login_name
from ledger.storage.location import Run
from ledger.trial.agents import JobResult
from ledger.trial.design import Pair
from ledger.trial.runs import CONFIRMATION, PAIR, RULES, AgentRun, as_pairs, read_runs
from ledger.trial.skills import TrialSkills
from ledger.trial.tasks import TrialTask
from ledger.writing.transcripts import keep, secrets_in_environment
from ledger.writing.writer import Writer

Group = list[tuple[Begin, Assign]]
"""The commands that begin each run of a group, and assign its skills."""


class Record:
    """`closed` has the runs of the closed rounds, and `pairs` their pairs. `open` has the rest, by id."""

    def __init__(self, writer: Writer, names: Sequence[str], tasks: Sequence[TrialTask]) -> None:
        self.writer, self.names, self.tasks = writer, names, tasks
        self.places = {task.id: place for place, task in enumerate(tasks)}
        self._secrets = secrets_in_environment()
        runs = [*read_runs(History(writer.store))]
        if any(run.task_id not in self.places for run in runs):
            raise LedgerError(f"{writer.store.location} has episodes that no trial made.")
        self.closed = [run for run in runs if run.step < self.step]
        self.open = {run.id: run for run in runs if run.step == self.step}
        self.pairs = as_pairs(self.closed, names, self.places)

    @property
    def step(self) -> int:
        """The open one."""
        return self.writer.library.step + 1

    @property
    def runs(self) -> list[AgentRun]:
        return [*self.closed, *self.open.values()]

    def verdicts(self) -> list[Verdict | None]:
        """None for a skill that an operator has held back or taken out."""
        library = self.writer.library
        return [library.members[name].verdict if library.may_use(name) else None for name in self.names]

    def pair(self, pair: Pair) -> Group:
        def assignments(episode: str, is_first: bool) -> Iterator[ev.SkillAssigned]:
            for skill, goes_first, counts, offset in zip(
                pair.drawn, pair.first, pair.counts, pair.offsets, strict=True
            ):
                if counts:
                    drawn = mirrored(goes_first == is_first)._asdict()
                    yield ev.SkillAssigned(
                        episode=episode, skill=self.names[skill], weight=pair.weight, offset=offset, **drawn
                    )
                elif goes_first == is_first:
                    yield from _held(episode, [self.names[skill]])
            yield from _held(episode, (self.names[skill] for skill in pair.held))

        name = f"{PAIR}{pair.number}"
        return self._group(name, pair.task, [assignments(f"{name}.0", True), assignments(f"{name}.1", False)])

    def confirmation(self, number: int, task: int, sets: Sequence[frozenset[str]]) -> Group:
        name = f"{CONFIRMATION}{number}"
        return self._group(name, task, [_held(f"{name}.{n}", sorted(each)) for n, each in enumerate(sets)])

    def write(self, results: Sequence[JobResult], groups: Sequence[Group]) -> list[AgentRun]:
        """In one commit, before any new run starts. Gives the runs that it began."""
        begins = [each for group in groups for each in group]
        commands: list[Command] = [
            *(
                Report(id=job.id, step=self.step, outcome=outcome or "abandoned")
                for job, outcome, _ in results
            ),
            *(command for each in begins for command in each),
        ]
        with self.writer.batch() as batch:
            keep(batch, {each.job.id: each.turns for each in results if each.turns})
            batch.handle(commands)
        self.open |= {name: AgentRun.of(state) for (name, _), state in batch.changed.items()}
        return [self.open[begin.id] for begin, _ in begins]

    def close_round(self) -> None:
        self.writer.close_step(self.writer.draft())
        self.writer.take_inbox()
        self.pairs += as_pairs(self.open.values(), self.names, self.places)
        self.closed += self.open.values()
        self.open = {}

    def _group(self, name: str, place: int, runs: Sequence[Iterable[ev.SkillAssigned]]) -> Group:
        task, step = self.tasks[place], self.step
        prompt = without(self._secrets, task.prompt)
        shared = {"task": prompt, "task_id": task.id, "family": task.family, "group": name}
        return [
            (
                Begin(id=f"{name}.{number}", step=step, size=len(runs), **shared),
                Assign(id=f"{name}.{number}", step=step, assignments=tuple(assignments)),
            )
            for number, assignments in enumerate(runs)
        ]


@contextmanager
def open_record(
    out: Run, skills: TrialSkills, tasks: Sequence[TrialTask], terms: dict[str, JsonValue], seed: int
) -> Iterator[Record]:
    """Begins a trial, or goes on with one that has the same skills and tasks."""
    listed = json.dumps([each.model_dump(mode="json", exclude={"files"}) for each in tasks], sort_keys=True)
    inputs = {"skills": skills.fingerprint, "tasks": sha256(listed.encode()).hexdigest()[:12]}
    if run_exists(out):
        _require_same_trial(out, {**inputs, "seed": seed})
    start = ev.RunStarted(
        rules=RULES,
        settings=Settings(),
        seed=seed,
        embedder=None,
        config=terms | inputs,
        notes={"against": skills.commit, "changes": {**skills.changes}} if skills.commit else {},
    )
    with Writer(out, start) as writer:
        if not writer.library.proposals:
            writer.import_skills([*skills.tested.values()], login_name(), "The skills of a trial")
        writer.take_inbox()
        yield Record(writer, [*skills.tested], tasks)


def _require_same_trial(out: Run, inputs: dict[str, JsonValue]) -> None:
    with Reader(out) as reader:
        start = reader.library().run
    if start is None or start.rules != RULES:
        raise LedgerError(f"{reader.location} is a ledger, but not a trial's. Give a new --out.")
    was = start.config | {"seed": start.seed}
    if changed := [name for name, now in inputs.items() if was.get(name) != now]:
        raise LedgerError(
            f"The trial in {reader.location} began with other {' and '.join(changed)}. "
            "Give the earlier ones again, or a new --out."
        )


def _held(episode: str, names: Iterable[str]) -> Iterator[ev.SkillAssigned]:
    return (ev.SkillAssigned(episode=episode, skill=name, **HELD._asdict()) for name in names)
