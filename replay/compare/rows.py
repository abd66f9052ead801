"""Which measurements share a row: those that differ in nothing but their seed."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ledger.common.text import counted
from ledger.core.events import EpisodeEvaluated, Mode
from replay.compare.measurements import OF_PLAY, ComparedRun, Measurement


@dataclass
class MethodRuns:
    """`splits` holds, for each split, the measurement of each seed."""

    environment: str
    label: str
    splits: dict[str, dict[int, Measurement]] = field(default_factory=dict)

    @property
    def measurements(self) -> list[Measurement]:
        return [each for by_seed in self.splits.values() for each in by_seed.values()]

    def modes(self, split: str) -> list[Mode]:
        return sorted(
            {result.mode for each in self.splits.get(split, {}).values() for result in each.results}
        )


def rows_of(runs: Sequence[ComparedRun], ignored: Collection[str]) -> tuple[list[MethodRuns], list[str]]:
    """The rows in the order of their runs, and what a reader must be told about them."""
    by_id, notes = {run.id: run for run in runs}, []
    measurements = [
        _within(each, by_id.get(each.policy_run or "")) for run in runs for each in run.measurements
    ]
    by_label = defaultdict(list)
    for each in _without_superseded(measurements):
        by_label[each.environment, each.label].append(each)
    for split in dict.fromkeys(each.split for each in measurements):
        if len({run.digests.get(f"splits.{split}.digest") for run in runs} - {None}) > 1:
            notes.append(
                f"The runs recorded different data for {split}, so tasks that are paired may not be the same."
            )
    rows: dict[tuple[str, str], MethodRuns] = {}
    for (environment, label), members in by_label.items():
        if keys := _differing([each.terms for each in members], ignored):
            notes.append(
                f"The runs labelled {label} differ in {', '.join(keys)}, so they do not share a row. "
                "--ignore KEY joins them."
            )
        for each in members:
            name = label + "".join(f", {key}={each.terms.get(key)}" for key in keys)
            row = rows.setdefault((environment, name), MethodRuns(environment, name))
            by_seed = row.splits.setdefault(each.split, {})
            if (earlier := by_seed.get(each.seed)) and earlier.place != each.place:
                notes.append(
                    f"{earlier.place} and {each.place} are both seed {each.seed} of {name}. "
                    "Only the second counts."
                )
            elif earlier:
                notes.append(
                    f"{each.place} evaluates {name} on {each.split} more than once. Only the last counts."
                )
            by_seed[each.seed] = each
    return list(rows.values()), [
        *dict.fromkeys([*notes, *(note for row in rows.values() for note in _caveats(row))])
    ]


def _within(each: Measurement, run: ComparedRun | None) -> Measurement:
    """With its run's settings. The run's own label is kept for the last step, as the run may have gone on."""
    if run is None:
        return each
    is_earlier = each.label == run.label and each.step != run.last_step
    label = f"{each.label} at step {each.step}" if is_earlier else each.label
    return replace(each, terms=run.settings | each.terms, label=label)


def _without_superseded(measurements: Sequence[Measurement]) -> list[Measurement]:
    """A validation stands in only for a policy that was not evaluated under its own label."""
    evaluated = {(each.policy_run, each.label) for each in measurements if not each.is_validation}
    return [
        each
        for each in measurements
        if not (each.is_validation and (each.policy_run, each.label) in evaluated)
    ]


def _differing(all_terms: Sequence[Mapping[str, Any]], ignored: Collection[str]) -> list[str]:
    """A run records no setting that is unset, so between two runs that are known, absence differs too."""

    def values(key: str) -> set[str]:
        is_setting = not key.startswith(OF_PLAY)
        known = (terms for terms in all_terms if key in terms or (is_setting and "rules" in terms))
        return {json.dumps(terms.get(key), sort_keys=True) for terms in known}

    keys = dict.fromkeys(key for terms in all_terms for key in terms)
    return [key for key in keys if key not in ignored and len(values(key)) > 1]


def _caveats(row: MethodRuns) -> Iterator[str]:
    for split, by_seed in row.splits.items():
        results = [result for each in by_seed.values() for result in each.results]
        if unplayed := sum(not isinstance(result, EpisodeEvaluated) for result in results):
            yield f"{row.label} on {split}: no rate counts {counted(unplayed, 'unplayed episode')}."
        if len({frozenset(result.task_id for result in each.results) for each in by_seed.values()}) > 1:
            yield f"{row.label} on {split}: the seeds did not all play the same tasks."
