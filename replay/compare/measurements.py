"""What a ledger offers to a comparison: its evaluations, its last validation, and what training cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ledger.core import events as ev
from ledger.core.evaluation import Result, SplitScore, counted_results, split_scores
from ledger.state.history import History

OF_PLAY = "evaluation."
"""Marks the terms of a measurement, as against the settings of the run that it measures."""
_WEIGHTY_NOTES = (
    *("reflection.model", "reflection.reflector", "reflection.groups", "reflection.max_"),
    *("policy.max_prompt_tokens", "environment.options.", "reflection_prompt"),
)


@dataclass(frozen=True)
class Measurement:
    """One player on one split. `terms` are those that another seed of its row must share."""

    label: str
    environment: str
    split: str
    seed: int
    step: int
    policy_run: str | None
    place: str
    terms: dict[str, Any]
    results: Sequence[Result]
    is_validation: bool = False


@dataclass(frozen=True)
class Cost:
    """Of training up to the evaluated step. In a table it is the mean over seeds."""

    environment_steps: float
    policy_tokens: float
    reflection_tokens: float
    seconds: float
    reflection_seconds: float
    """The reflector's own time, most of which runs beside the update and so adds nothing to `seconds`."""


@dataclass
class ComparedRun:
    """`curve` holds each step's validation."""

    id: str
    place: str
    label: str
    last_step: int
    settings: dict[str, Any]
    costs: list[tuple[int, ev.CostRecorded]]
    curve: dict[int, list[SplitScore]]
    measurements: list[Measurement] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    """Of each split's rows, where the environment notes one."""

    def cost_until(self, step: int) -> Cost:
        costs = [cost for at, cost in self.costs if at <= step]
        return Cost(
            sum(cost.environment_steps for cost in costs),
            sum(cost.prompt_tokens + cost.reply_tokens for cost in costs),
            sum(cost.reflection_tokens for cost in costs),
            sum(sum(cost.seconds.values()) for cost in costs),
            sum(cost.reflection_seconds or cost.seconds.get("reflection", 0) for cost in costs),
        )


def compared_run(history: History) -> ComparedRun:
    run, place = history.library().run, str(history.store.location)
    assert run is not None
    validations: dict[int, list[Result]] = defaultdict(list)
    evaluations: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in counted_results(history.results()):
        if result.evaluation:
            evaluations[result.evaluation, result.split].append(result)
        else:
            validations[result.step].append(result)
    settings = {f"ledger.{name}": value for name, value in run.settings.model_dump().items()}
    settings |= run.model_dump(include={"rules", "embedder"}) | run.config
    settings |= {key: value for key, value in run.notes.items() if key.startswith(_WEIGHTY_NOTES)}
    if branches := history.branches():
        settings["branched_at"] = branches[-1].step
    curve = {step: split_scores(results) for step, results in sorted(validations.items())}
    compared = ComparedRun(
        history.id,
        place,
        str(run.notes.get("label", run.rules)),
        int(str(run.notes.get("steps", history.last_step))),
        settings,
        history.all_of(ev.CostRecorded),
        curve,
        digests={key: str(note) for key, note in run.notes.items() if key.endswith(".digest")},
    )
    if validations:
        compared.measurements += _validated(compared, run, validations[max(validations)])
    # Evaluations from before a branch are its parent's.
    for _, _, terms in history.entries(
        branches[-1].position if branches else 0, topic=ev.EvaluationStarted.kind
    ):
        assert isinstance(terms, ev.EvaluationStarted)
        results, due = evaluations[terms.name, terms.split], terms.tasks * len(terms.modes) * terms.repeats
        if len(results) < due:
            compared.notes.append(
                f"{place}: the evaluation of {terms.label} on {terms.split} stopped after "
                f"{len(results):,} of {due:,} episodes. It is left out, as short episodes end first. "
                "Give its command again."
            )
        else:
            compared.measurements.append(_evaluated(terms, place, results))
    if not (compared.measurements or compared.notes):
        compared.notes.append(f"{place} has no validation or evaluation. Run `trainer eval` on it.")
    return compared


def _evaluated(terms: ev.EvaluationStarted, place: str, results: Sequence[Result]) -> Measurement:
    shared = terms.model_dump(include={"step", "player", "temperature", "max_turns", "library_step"})
    shared = {OF_PLAY + key: value for key, value in (shared | terms.limits).items()}
    shared["policy.model"] = terms.policy
    return Measurement(
        terms.label,
        terms.environment,
        terms.split,
        terms.seed,
        terms.step,
        terms.policy_run,
        place,
        shared,
        results,
    )


def _validated(compared: ComparedRun, run: ev.RunStarted, results: Sequence[Result]) -> Iterator[Measurement]:
    step, config = results[0].step, run.notes | run.config
    terms = {
        f"{OF_PLAY}step": step,
        f"{OF_PLAY}temperature": config.get("validation.temperature", config.get("policy.temperature")),
    }
    environment = str(config.get("environment.name", "an unnamed environment"))
    for split in dict.fromkeys(result.split for result in results):
        part = [result for result in results if result.split == split]
        yield Measurement(
            compared.label, environment, split, run.seed, step, compared.id, compared.place, terms, part, True
        )
