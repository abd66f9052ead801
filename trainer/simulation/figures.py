"""Error rates and worth over several runs of one world. Each is a ratio of two totals."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from math import sqrt
from statistics import fmean, median, stdev
from typing import NamedTuple

from scipy.special import stdtrit

from trainer.simulation.results import RunResult, SimulatedSkill


class Ratio(NamedTuple):
    part: float
    whole: float

    @property
    def value(self) -> float | None:
        return self.part / self.whole if self.whole else None


def total(ratios: Iterable[Ratio]) -> Ratio:
    ratios = list(ratios)
    return Ratio(sum(each.part for each in ratios), sum(each.whole for each in ratios))


def _share(skills: Sequence[SimulatedSkill], among: Callable[[SimulatedSkill], bool], status: str) -> Ratio:
    """Skills that were never compared could not be misjudged, and are left out."""
    tried = [each for each in skills if each.evidence and among(each)]
    return Ratio(sum(each.status == status for each in tried), len(tried))


def figures(result: RunResult) -> dict[str, Ratio]:
    """The figures of one run, under their names in `--json`. Rates leave out skills that were never compared.

    gain: the true gain in success from what the last library gives in evaluation.
    share_of_best_gain: that, over the gain of the `selected` strongest skills ever proposed for each topic.
    false_removal_rate: of the skills that never harm, those removed.
    false_retirement_rate: of the skills worth `useful_gain` when they left or at the end, those retired.
    harmful_removed: of the skills that harm at some time, those removed.
    harmful_injections: injections of a skill on its own topic while it harms.
    pooled_bias: the mean utility of the useless skills, each weighted by its comparisons.
    false_verdict_rate: of the skills that ever had a verdict, those that ever had one false of its span.
    missed_interval_rate: of the skills with an interval, those whose interval ever missed the true effect.
        With several stages, only useless skills are checked.
    useless_called: whether a useless skill was ever called helpful or harmful.
    served_share: of the episodes that selected a skill while it was called helpful, those given it.
    still_incubating: of the last library's members, those that are incubating.
    """
    skills = result.skills
    useless = [each for each in skills if each.is_useless and each.evidence]
    members = [each for each in skills if each.steps_to_exit is None and each.status != "rejected"]
    verdicts = [each.verdicts for each in skills]
    covered = [each.ever_missed for each in verdicts if each.ever_missed is not None]
    return {
        "gain": Ratio(result.gain, 1),
        "share_of_best_gain": Ratio(result.gain, result.best_gain),
        "false_removal_rate": _share(skills, lambda each: not each.ever_harms, "removed"),
        "false_retirement_rate": _share(skills, lambda each: each.was_worth_keeping, "retired"),
        "harmful_removed": _share(skills, lambda each: each.ever_harms, "removed"),
        "harmful_injections": Ratio(result.harmful_injections, 1),
        "pooled_bias": total(Ratio(each.utility * each.comparisons, each.comparisons) for each in useless),
        "false_verdict_rate": total(Ratio(each.ever_false, each.ever_decided) for each in verdicts),
        "missed_interval_rate": Ratio(sum(covered), len(covered)),
        "useless_called": Ratio(any(each.verdicts.ever_called for each in useless), 1),
        "served_share": total(Ratio(each.served, each.asked) for each in verdicts),
        "still_incubating": Ratio(sum(each.status == "incubating" for each in members), len(members)),
    }


class Figure(NamedTuple):
    """`margin` is half the width of a 95% interval over seeds. One seed gives none."""

    value: float | None
    margin: float | None
    part: float
    whole: float


def over_seeds(ratios: Sequence[Ratio]) -> Figure:
    """The ratio of the totals, with the delta method's interval."""
    pooled, seeds = total(ratios), len(ratios)
    if (value := pooled.value) is None or seeds < 2:
        return Figure(value, None, *pooled)
    error = stdev(part - value * whole for part, whole in ratios) * sqrt(seeds) / abs(pooled.whole)
    return Figure(value, float(stdtrit(seeds - 1, 0.975)) * error, *pooled)


def pooled_figures(results: Sequence[RunResult]) -> dict[str, Figure]:
    each_seed = [figures(result) for result in results]
    return {name: over_seeds([each[name] for each in each_seed]) for name in each_seed[0]}


class Fates(NamedTuple):
    """What became of the skills of one kind. `detected` were ever rightly called helpful or harmful."""

    skills: int
    true_utility: float
    detected: int
    verdicts: dict[str, int]
    statuses: dict[str, int]
    median_steps_to_removal: float | None


def fates_by_kind(results: Sequence[RunResult]) -> dict[str, Fates]:
    by_kind = defaultdict(list)
    for result in results:
        for skill in result.skills:
            by_kind[skill.kind].append(skill)
    return {kind: _fates(skills) for kind, skills in sorted(by_kind.items())}


def _fates(skills: Sequence[SimulatedSkill]) -> Fates:
    removals = [each.steps_to_exit or 0 for each in skills if each.status == "removed"]
    return Fates(
        skills=len(skills),
        true_utility=fmean(each.true_utility for each in skills),
        detected=sum(each.verdicts.called_after is not None for each in skills),
        verdicts=dict(Counter(each.verdicts.last for each in skills).most_common()),
        statuses=dict(Counter(each.status for each in skills).most_common()),
        median_steps_to_removal=median(removals) if removals else None,
    )
