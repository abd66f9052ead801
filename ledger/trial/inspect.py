"""A trial of skills on an Inspect task. It needs the extra `inspect`."""

import os
from collections.abc import Iterator, Sequence
from copy import copy
from math import isnan
from os import PathLike
from typing import Any

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.log import EvalSample
from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageSystem, ChatMessageUser
from inspect_ai.scorer import value_to_float
from pydantic import JsonValue

from ledger.common.validation import validated
from ledger.core.outcomes import Outcome
from ledger.core.skills import skill_section
from ledger.errors import Halted, LedgerError
from ledger.storage.location import Run
from ledger.trial.agents import Exchange, Job, JobResult
from ledger.trial.plan import TrialOptions
from ledger.trial.progress import to_stderr
from ledger.trial.results import TrialResults
from ledger.trial.schedule import run_trial
from ledger.trial.skills import read_skills
from ledger.trial.tasks import TrialTask
from ledger.writing.transcripts import Turn

_EVAL_DEFAULTS = {"max_samples": 8, "retry_on_error": 2, "display": "none"}
_PICKS_SAMPLES = {"limit", "sample_id", "sample_shuffle", "epochs"}


def trial(
    task: inspect_ai.Task,
    skills: str | PathLike[str],
    out: Run,
    *,
    against: str | None = None,
    scorer: str | None = None,
    **options: Any,
) -> TrialResults:
    """Play the task's samples with skills in a system message, and judge them by `scorer` or the first one.

    `against`, `max_runs`, `max_minutes`, `max_cost`, `per_run` and `seed` are as for `ledger trial`. Any
    other option goes to Inspect's `eval`. A sample that still raises an error after two retries has no score.
    """
    own = {name: options.pop(name) for name in TrialOptions.model_fields if name in options}
    limits, tested = validated(TrialOptions, own, "trial"), read_skills(skills, against)
    if picking := _PICKS_SAMPLES & options.keys():
        raise LedgerError(
            f"A trial picks the samples itself, so leave out {min(picking)}. Filter the dataset."
        )
    if not tested.tested:
        return TrialResults.of_no_change(tested.commit)
    agent = _InspectAgent(task, scorer, _EVAL_DEFAULTS | options)
    tasks = [_as_task(name, sample) for name, sample in agent.samples.items()]
    return run_trial(tested, tasks, out, agent, limits, to_stderr)


class _InspectAgent(inspect_ai.SampleSource):
    """All the runs of one call are the samples of one evaluation, each under its run's id."""

    def __init__(self, task: inspect_ai.Task, scorer: str | None, options: dict[str, Any]) -> None:
        self._task, self._scorer, self._options = task, scorer, options
        self.samples = {
            str(n if each.id is None else each.id).strip(): each for n, each in enumerate(task.dataset, 1)
        }
        if not task.scorer or not self.samples or len(self.samples) < len(task.dataset):
            raise LedgerError("The Inspect task needs a scorer, and samples whose ids differ.")
        model = task.model or options.get("model") or os.environ.get("INSPECT_EVAL_MODEL")
        self.terms: dict[str, JsonValue] = {
            "inspect_task": task.name,
            "version": task.version,
            "model": str(model),
            "scorer": scorer,
        }
        self.jobs: int = options["max_samples"]
        self._playing: dict[str, Job] = {}
        self._error: Exception | None = None

    def play(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._first = self._as_samples(exchange([], self.jobs))
        if not self._first:
            return
        task = inspect_ai.task_with(copy(self._task), dataset=self, epochs=1, fail_on_error=False)
        logs = inspect_ai.eval(task, **self._options)
        if self._error:
            raise self._error
        if not logs or logs[0].status == "cancelled":
            raise KeyboardInterrupt
        if self._playing or logs[0].status != "success":
            cause = logs[0].error.message if logs[0].error else "runs were left unplayed"
            raise Halted(f"Inspect stopped: {cause}. The same call goes on.")

    def initial_samples(self) -> list[Sample]:
        return self._first

    async def sample_complete(self, sample: EvalSample) -> list[Sample] | None:
        """Inspect would swallow an error of ours, so it is kept until the runs under way have ended."""
        try:
            job = self._playing.pop(str(sample.id))
            result = JobResult(job, self._outcome(job, sample), [*_turns(job, sample)])
            return self._as_samples(
                self._exchange([result], 0 if self._error else self.jobs - len(self._playing))
            )
        except Exception as error:
            self._error = self._error or error
            return None

    def _as_samples(self, jobs: Sequence[Job]) -> list[Sample]:
        self._playing |= {job.id: job for job in jobs}
        return [_with_skills(self.samples[job.task.id], job) for job in jobs]

    def _outcome(self, job: Job, sample: EvalSample) -> Outcome | None:
        if sample.error or not sample.scores:
            return None
        name = self._scorer or next(iter(sample.scores))
        if name not in sample.scores:
            raise LedgerError(f"The task has no scorer {name!r}. It has: {', '.join(sample.scores)}.")
        where, value = f"The scorer {name!r} on the sample {job.task.id!r}", sample.scores[name].value
        if not isinstance(value, str | int | float):
            raise LedgerError(f"{where} gives several values. Name a scorer that gives one, from 0 to 1.")
        if isnan(score := value_to_float()(value)):
            return None
        usage = sample.model_usage.values()
        costs = [each.total_cost for each in usage if each.total_cost is not None]
        metrics = {"tokens": sum(each.total_tokens for each in usage), "seconds": sample.total_time or 0.0}
        return validated(
            Outcome, {"score": score, "metrics": metrics | ({"cost": sum(costs)} if costs else {})}, where
        )


def _as_task(name: str, sample: Sample) -> TrialTask:
    prompt = (
        sample.input if isinstance(sample.input, str) else "\n\n".join(each.text for each in sample.input)
    )
    fields = {"id": name, "prompt": prompt.strip() or "(no text)", "target": sample.target}
    return validated(TrialTask, fields, f"The sample {name[:80]!r}")


def _with_skills(sample: Sample, job: Job) -> Sample:
    sample = sample.model_copy(deep=True)
    sample.id, sample.metadata = job.id, (sample.metadata or {}) | {"trial_task": job.task.id}
    if section := skill_section("task", [each.text for each in job.skills.values()]):
        asked = [ChatMessageUser(content=sample.input)] if isinstance(sample.input, str) else sample.input
        sample.input = [ChatMessageSystem(content=section), *asked]
    return sample


def _turns(job: Job, sample: EvalSample) -> Iterator[Turn]:
    pieces: list[str] = []
    for message in sample.messages:
        if message.role == "assistant":
            yield Turn(_said(message), tuple(pieces), tuple(job.skills))
        pieces.append(
            _said(message) if message.role == "assistant" else f"[{message.role}]\n{_said(message)}"
        )
    if sample.error:
        yield Turn("", skills=tuple(job.skills), errors=sample.error.message, status="raised an error")


def _said(message: ChatMessage) -> str:
    calls = message.tool_calls if isinstance(message, ChatMessageAssistant) else None
    return "".join([f"{message.text}\n", *(f"{each.function}({each.arguments})\n" for each in calls or ())])
