"""What the rules made of a world's skills, compared with the truth."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import exp
from statistics import fmean
from typing import NamedTuple

from ledger import Episode, Library
from ledger.core.events import EvidenceAdded, VerdictChanged
from trainer.simulation.truth import Niche, Planted, Truth

_ROUNDING = 1e-4
_Judged = tuple[int, EvidenceAdded | VerdictChanged]
"""An event that may carry a verdict, with its step."""


@dataclass
class Observed:
    """`company` is what was selected at each stage when a skill was last tried on its own topic.

    `final` is what the last library gives to each wording of each topic, by stage. `effects` and `weights`
    are by skill and step: the sums that its true average effect is the ratio of. `served` and `asked` count
    by skill and step the episodes that were given it, and those that selected it.
    """

    harmful_injections: int = 0
    company: dict[str, list[list[str]]] = field(default_factory=dict)
    final: list[tuple[int, Sequence[Sequence[str]]]] = field(default_factory=list)
    effects: defaultdict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))
    weights: defaultdict[tuple[str, int], float] = field(default_factory=lambda: defaultdict(float))
    served: Counter[tuple[str, int]] = field(default_factory=Counter)
    asked: Counter[tuple[str, int]] = field(default_factory=Counter)

    def add_effects(
        self, truth: Truth, niche: Niche, difficulty: float, episode: Episode, given: Sequence[str]
    ) -> None:
        """What each selected skill adds to the chance of passing this stage, beside the others given."""
        for name, assignment in episode.assignments.items():
            skill = truth.skills[name]
            if skill.niche == niche and skill.effect(episode.step) and 0 < assignment.probability < 1:
                others = [each for each in given if each != name]
                with_it, without = (
                    1 / (1 + exp(-truth.log_odds(niche, skills, episode.step) - difficulty))
                    for skills in ([*others, name], others)
                )
                self.effects[name, episode.step] += _weight(episode, name) * (with_it - without)

    def add(self, truth: Truth, topic: int, episode: Episode) -> None:
        selected: list[list[str]] = [[] for _ in range(truth.world.stages)]
        for name, assignment in episode.assignments.items():
            skill = truth.skills[name]
            self.weights[name, episode.step] += _weight(episode, name)
            self.served[name, episode.step] += assignment.injected
            self.asked[name, episode.step] += 1
            if skill.niche.topic == topic:
                self.harmful_injections += assignment.injected and skill.effect(episode.step) < 0
                selected[skill.niche.stage].append(name)
                self.company[name] = selected


def _weight(episode: Episode, skill: str) -> float:
    """As in a verdict: each group counts equally, and an ungrouped episode by its lesser arm's chance."""
    lesser = min(chance := episode.assignments[skill].probability, 1 - chance)
    return lesser if episode.is_ungrouped else (lesser > 0) / (episode.size or 1)


class VerdictHistory(NamedTuple):
    """How one skill's verdicts went, over all steps. Times are in episodes of its topic.

    `ever_missed` is None if it never had an interval that can be checked. `called_after` is the time to the
    first true `helps` or `harms`. Where a skill that was called helpful lost its gain, `outlived` is how long
    it went on being called so. `served` and `asked` count the episodes while it was called helpful.
    """

    last: str = "undecided"
    ever_decided: bool = False
    ever_called: bool = False
    ever_false: bool = False
    ever_missed: bool | None = None
    called_after: float | None = None
    outlived: float | None = None
    served: int = 0
    asked: int = 0


class SimulatedSkill(NamedTuple):
    """`true_utility` is as it was when the skill left, or at the end, in its last company."""

    kind: str
    status: str
    steps_to_exit: int | None
    ever_harms: bool
    is_useless: bool
    true_utility: float
    was_worth_keeping: bool
    utility: float
    comparisons: float
    evidence: int
    verdicts: VerdictHistory = VerdictHistory()


class RunResult(NamedTuple):
    """Gains are in the chance of success. The best is that of the strongest skills ever proposed."""

    skills: list[SimulatedSkill]
    gain: float
    best_gain: float
    harmful_injections: int


def run_result(truth: Truth, observed: Observed, library: Library, judged: Iterable[_Judged]) -> RunResult:
    events = defaultdict(list)
    for step, event in judged:
        events[event.skill].append((step, event))
    world, rules = truth.world, library.rules
    chance, useful = rules.settings.injection_probability, rules.settings.useful_gain - _ROUNDING
    alone: list[list[str]] = [[] for _ in range(world.stages)]
    skills = []
    for name, planted in truth.skills.items():
        skill = library.admitted(name)
        exited = skill.exited if skill else None
        company = observed.company.get(name, alone)
        true_utility = (
            0.0 if planted.is_useless else truth.utility(name, company, chance, exited or world.steps)
        )
        standing = library.standing(skill, rules) if skill else None
        skills.append(
            SimulatedSkill(
                kind=planted.kind,
                status=library.status(skill, rules) if skill else "rejected",
                steps_to_exit=None if exited is None else exited - planted.step,
                ever_harms=planted.ever_harms,
                is_useless=planted.is_useless,
                true_utility=true_utility,
                was_worth_keeping=true_utility >= useful,
                utility=standing.estimate.utility if standing else 0.0,
                comparisons=standing.estimate.comparisons if standing else 0.0,
                evidence=standing.statistics.evidence if standing else 0,
                verdicts=_verdicts(
                    truth, observed, planted, events[name], exited, rules.settings.useful_gain
                ),
            )
        )
    best = [(topic, _strongest(truth, topic, rules.settings.selected)) for topic in range(world.topics)]
    gains = _gain(truth, observed.final), _gain(truth, best)
    return RunResult(skills, *gains, observed.harmful_injections)


def _verdicts(
    truth: Truth,
    observed: Observed,
    skill: Planted,
    judged: Iterable[_Judged],
    exited: int | None,
    useful_gain: float,
) -> VerdictHistory:
    verdicts = {step: event.verdict for step, event in judged if event.verdict}
    if not verdicts:
        return VerdictHistory()
    world, name, steps = truth.world, skill.id, range(truth.world.steps + 1)
    effects, weights = (
        [0.0, *accumulate(sums.get((name, step), 0.0) for step in steps)]
        for sums in (observed.effects, observed.weights)
    )
    # With later stages, an effect on passing one has the sign of that on the episode, but is larger.
    is_exact, missed = world.stages == 1 or skill.is_useless, []
    right: dict[int, bool] = {}
    for step, each in verdicts.items():
        if each.first_step is not None and each.last_step is not None:
            first, after = each.first_step, each.last_step + 1
            effect = (effects[after] - effects[first]) / (weights[after] - weights[first])
            missed += [not each.interval[0] <= effect <= each.interval[1]] if is_exact else []
            is_small = abs(effect) < useful_gain or not is_exact
            right[step] = {"helps": effect > 0, "harms": effect < 0, "negligible": is_small}.get(
                each.finding, True
            )

    findings = ["undecided"]
    for step in steps[1:]:
        findings.append(verdicts[step].finding if step in verdicts else findings[-1])
    pace = world.groups * world.group_size / world.topics
    called = [step for step in steps if step in verdicts and findings[step] in ("helps", "harms")]
    helpful = [step for step in steps[: exited or None] if findings[step] == "helps"]
    gone = skill.change[1] if helpful and skill.first > 0 >= skill.last else None
    return VerdictHistory(
        last=findings[-1],
        ever_decided=any(each.is_decided for each in verdicts.values()),
        ever_called=bool(called),
        ever_false=not all(right.values()),
        ever_missed=any(missed) if missed else None,
        called_after=next((pace * (step - skill.step) for step in called if right[step]), None),
        outlived=None if gone is None else pace * max(helpful[-1] + 1 - gone, 0),
        served=sum(observed.served[name, step + 1] for step in helpful),
        asked=sum(observed.asked[name, step + 1] for step in helpful),
    )


def _gain(truth: Truth, advice: Sequence[tuple[int, Sequence[Sequence[str]]]]) -> float:
    last = truth.world.steps
    return fmean(
        truth.success(topic, given, last) - truth.success(topic, [[] for _ in given], last)
        for topic, given in advice
    )


def _strongest(truth: Truth, topic: int, count: int) -> list[list[str]]:
    last = truth.world.steps
    helpful = [s for s in truth.skills.values() if s.niche.topic == topic and s.effect(last) > 0]
    helpful.sort(key=lambda skill: -skill.effect(last))
    return [[s.id for s in helpful if s.niche.stage == stage][:count] for stage in range(truth.world.stages)]
