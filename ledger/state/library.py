"""The library as a projection of events. `evolve` is the only thing that changes it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple, get_args

from ledger.core import events as ev
from ledger.core.families import family_key
from ledger.core.skills import Applies, Level
from ledger.core.verdicts import NO_EVIDENCE, NO_VERDICT, Evidence, Verdict
from ledger.rules import rules_of
from ledger.rules.confidence import log, share_of
from ledger.rules.evidence import cleared, extended
from ledger.rules.types import Exit, Rules, Standing
from ledger.rules.verdicts import STALE_AFTER
from ledger.state.discounting import Discounted, Discounts

OUTSIDE_AUTHOR = "an outside log"
"""The author of the skills that an outside agent already uses."""
TRIAL_RULE = "trial"


@dataclass(slots=True)
class Skill:
    id: str
    level: Level
    family: str | None
    text: ev.Digest
    number: int
    """Its place in the order of proposal."""
    embedder: str | None = None
    vector: ev.Digest | None = None
    key: ev.Digest | None = None
    key_vector: ev.Digest | None = None
    replaces: str | None = None
    applies: Applies = "similar"
    files: ev.Digest | None = None
    name: str | None = None
    supplied: bool = False
    """An operator or an outside agent put it in, or the skill that it is a revision of."""
    admitted: int = 0
    pending: bool = False
    approved: bool = False
    erased: bool = False
    """Its text was redacted. A member's status is then "quarantined", but no release ends that."""
    benched: bool = False
    advised: tuple[ev.Fate, ...] = ()
    exited: int | None = None
    fate: ev.Fate | None = None
    metrics: dict[str, ev.MetricSums] = field(default_factory=dict)
    discounted: Discounted = field(default_factory=Discounted)
    evidence: Evidence = NO_EVIDENCE
    verdict: Verdict = NO_VERDICT
    confirmed: float = 0.0
    """The library's age when evidence last gave the verdict."""
    lapsed: Verdict | None = None
    """The last verdict that has ended."""
    discovered: bool = False
    """Its interval has excluded 0 at some time."""
    batch: int = 0
    """Names the skills that it was admitted with, which have equal shares of the library's error rate."""
    restores: str | None = None
    against: str | None = None
    """The version that it is, or was when it left, on trial against."""
    lost_trial: bool = False

    def with_own(
        self, standing: Standing, evidence: Evidence | None = None, verdict: Verdict | None = None
    ) -> Standing:
        """With its evidence and verdict, or newer ones, unless they only compare it with another version."""
        if self.against:
            return standing
        return standing._replace(evidence=evidence or self.evidence, verdict=verdict or self.verdict)

    @property
    def statistics(self) -> ev.Statistics:
        return self.discounted.read()

    @classmethod
    def proposed(cls, event: ev.SkillProposed, number: int = 0) -> "Skill":
        return cls(
            event.skill,
            event.level,
            event.family,
            event.text,
            number,
            event.embedder,
            event.vector,
            event.key,
            event.key_vector,
            event.replaces,
            event.applies,
            event.files,
            event.name,
            restores=event.restores,
        )


class Baseline(NamedTuple):
    rate: float = 0.0
    weight: float = 0.0


@dataclass
class _Watch:
    """The members that some exits could still reach, as of one `change_count` of the library."""

    change_count: int = 0
    names: set[str] = field(default_factory=set)


@dataclass
class Library:
    """`members` are in the order of admission. `departed` skills keep the figures that they left with.

    `age` is how many half-lives its discounts add up to. `batches` has, by step, how many skills had been
    admitted before and how many were then. `discoveries` counts the skills that were ever `discovered`.

    The fields are all of its state. The other attributes are indexes, which follow from them.
    """

    run: ev.RunStarted | None = None
    step: int = 0
    time: float | None = None
    episodes: int = 0
    has_traffic: bool = False
    proposals: int = 0
    candidates: dict[str, Skill] = field(default_factory=dict)
    members: dict[str, Skill] = field(default_factory=dict)
    departed: dict[str, Skill] = field(default_factory=dict)
    rejected: dict[str, Level] = field(default_factory=dict)
    banned: list[str] = field(default_factory=list)
    quarantined: list[str] = field(default_factory=list)
    baselines: dict[str, Baseline] = field(default_factory=dict)
    age: float = 0.0
    batches: dict[int, tuple[int, int]] = field(default_factory=dict)
    discoveries: int = 0

    def __post_init__(self) -> None:
        self.discounts = Discounts()
        self.pool_sizes: Counter[Level] = Counter()
        self.supplied_counts: Counter[Level] = Counter()
        self.pool_exposure: Counter[Level] = Counter()
        self.benched = {name for name, skill in self.members.items() if skill.benched}
        self.decided = {name for name, skill in self.members.items() if skill.verdict.is_decided}
        self.edits_on_trial = {skill.against: name for name, skill in self.members.items() if skill.against}
        """By the version that each is tried against."""
        self.change_count = 0
        """Rises with each change to a skill, other than by discounting."""
        self._changed_at: dict[str, int] = {}
        self._watches: defaultdict[tuple[tuple[Exit, ...], Level], _Watch] = defaultdict(_Watch)
        self._spellings = {family_key(family): family for family in reversed(self.baselines)}
        self._rules: tuple[ev.RunStarted, Rules] | None = None
        for skill in self.members.values():
            _join(self, skill)
        for name in (*self.members, *self.departed, *self.rejected):
            self._touch(name)
        if self.run:
            self.discounts.apply = self.rules.scoring.discount

    @property
    def rules(self) -> Rules:
        assert self.run is not None
        if self._rules is None or self._rules[0] is not self.run:
            self._rules = self.run, rules_of(self.run)
        return self._rules[1]

    @property
    def is_bound(self) -> bool:
        """Whether a closed step had episodes, counted or not, so that the rules can no longer change."""
        return bool(self.episodes) or self.has_traffic

    def admitted(self, skill: str) -> Skill | None:
        return self.members.get(skill) or self.departed.get(skill)

    def level_of(self, skill: str) -> Level | None:
        """None for an id that was never proposed."""
        admitted = self.admitted(skill)
        return admitted.level if admitted else self.rejected.get(skill)

    def is_supplied(self, proposal: ev.SkillProposed) -> bool:
        """Whether a proposal is an outside agent's, or revises a supplied skill. An import's all are."""
        ancestor = self.admitted(proposal.replaces or "")
        return proposal.source.author == OUTSIDE_AUTHOR or bool(ancestor and ancestor.supplied)

    def spelling(self, family: str) -> str:
        """The name that the family's baseline is kept under, if it has one."""
        return self._spellings.get(family_key(family), family) if self.rules.version > 1 else family

    def baseline_rate(self, family: str | None) -> float:
        return self.baselines.get(self.spelling(family or ""), Baseline()).rate

    def standing(self, skill: Skill, rules: Rules) -> Standing:
        statistics, age = skill.statistics, self.step - skill.admitted
        estimate = rules.scoring.estimate(statistics, skill.level)
        baseline = self.baseline_rate(skill.family)
        return skill.with_own(
            Standing(skill.id, skill.level, age, statistics, estimate, baseline, self.step, skill.benched)
        )

    def error_share(self, skill: Skill) -> float:
        """The shares of all the skills that are ever admitted add up to at most 1."""
        if self.rules.stationary:
            return 1 / max(len(self.members) - len(self.edits_on_trial), 1)
        return share_of(*self.batches[skill.batch])

    def is_stale(self, skill: Skill, age: float) -> bool:
        return age - skill.confirmed > STALE_AFTER

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Each of these members once, in the order of admission."""
        return sorted(set(names), key=lambda name: self.members[name].number)

    def may_use(self, name: str) -> bool:
        """Whether it is a member that no operator holds back."""
        skill = self.members.get(name)
        return skill is not None and not (skill.pending or skill.erased or name in self.quarantined)

    def status(self, skill: Skill, rules: Rules) -> str:
        if skill.fate:
            return skill.fate
        if skill.erased or skill.id in self.quarantined:
            return "quarantined"
        if skill.pending:
            return "pending"
        if skill.benched:
            return "benched"
        return "incubating" if rules.incubating(self.standing(skill, rules)) else "active"

    def changed_since(self, change_count: int) -> Iterator[str]:
        """The ids of the skills that changed, came, left or were rejected since then, the latest first."""
        return takewhile(lambda name: self._changed_at[name] > change_count, reversed(self._changed_at))

    def within_reach(self, exits: tuple[Exit, ...], level: Level, rules: Rules) -> set[str]:
        """The members of a pool that could meet one of these exits without being used again."""
        evicting = exits == rules.evictions

        def is_reached(name: str) -> bool:
            skill = self.members.get(name)
            if skill is None or skill.level != level or (evicting and is_spared(skill.supplied, rules)):
                return False
            standing = self.standing(skill, rules)
            return any(each.within_reach(standing, rules.settings) for each in exits)

        watch = self._watches[exits, level]
        watch.names = {*filter(is_reached, watch.names.union(self.changed_since(watch.change_count)))}
        watch.change_count = self.change_count
        return watch.names

    def _touch(self, name: str) -> None:
        self.change_count += 1
        self._changed_at.pop(name, None)
        self._changed_at[name] = self.change_count


_INERT = frozenset(get_args(ev.SkillAssigned | ev.EpisodeFinished | ev.EpisodeEvaluated | ev.LifecycleEvent))
INERT_KINDS = frozenset(each.kind for each in _INERT)
"""The bulk of a ledger. `evolve` ignores these, so a reader need not decode them."""
EVOLVING_KINDS = ev.EVENT_TYPES.keys() - INERT_KINDS


def half_lives(discount: float) -> float:
    return log(discount) / log(0.5)


def is_spared(supplied: bool, rules: Rules) -> bool:
    """Whether a skill is outside the admission cap and the capacity: it is neither counted nor turned out."""
    return supplied and rules.limits_reflection_only and rules.version > 1


def evolve(library: Library, event: ev.Event) -> Library:
    """Apply one event. The library is changed in place, to spare a copy for each event."""
    if type(event) in _INERT:
        return library
    match event:
        case ev.StatisticsUpdated():
            _update(library, library.members[event.skill], event)
        case ev.EvidenceAdded():
            _add_evidence(library, library.members[event.skill], event)
        case ev.VerdictChanged():
            skill = library.members[event.skill]
            skill.lapsed = event.ended or skill.lapsed
            _set_verdict(library, skill, event.verdict)
        case ev.BaselineUpdated():
            library.baselines[event.family] = Baseline(event.rate, event.weight)
            library._spellings.setdefault(family_key(event.family), event.family)
        case ev.EvidenceDiscounted():
            _discount(library, event.factor)
        case ev.SkillProposed():
            library.proposals += 1
            skill = library.candidates[event.skill] = Skill.proposed(event, library.proposals)
            skill.supplied = library.is_supplied(event)
        case ev.SkillAdmitted():
            _admit(library, library.candidates.pop(event.skill), event)
        case ev.SkillRejected():
            library.rejected[event.skill] = library.candidates.pop(event.skill).level
            library._touch(event.skill)
        case ev.SkillExited():
            _depart(library, library.members.pop(event.skill), event)
        case ev.SkillBenched() | ev.SkillReinstated():
            benched = library.members[event.skill].benched = isinstance(event, ev.SkillBenched)
            (library.benched.add if benched else library.benched.discard)(event.skill)
            library._touch(event.skill)
        case ev.ExitAdvised():
            library.members[event.skill].advised += (event.fate,)
        case ev.TrafficCounted():
            library.has_traffic = True
        case ev.ClockRead():
            library.time = event.time if library.time is None else max(event.time, library.time)
        case ev.StepClosed():
            library.step = event.step
            library.episodes += event.episodes
        case ev.RunStarted():
            _start(library, event)
        case ev.RunBranched():
            _rescore(library, event.statistics)
        case ev.OperatorActed(skill=str(name)) if acted_on := library.admitted(name):
            _act(library, event.act, acted_on)
    return library


def _start(library: Library, run: ev.RunStarted) -> None:
    library.run = run
    library.discounts.apply = library.rules.scoring.discount
    needs_approval = run.settings.approval and run.rules_version > 1
    for skill in library.members.values():
        skill.pending |= needs_approval and not skill.approved
        library._touch(skill.id)
    while library.benched and not library.rules.bench:
        library.members[library.benched.pop()].benched = False


def _rescore(library: Library, statistics: dict[str, ev.Statistics]) -> None:
    for name, each in statistics.items():
        if name in library.members:
            _update(
                library, library.members[name], ev.StatisticsUpdated(skill=name, arms=(), statistics=each)
            )
        else:
            library.departed[name].discounted = Discounted(each)


def _update(library: Library, skill: Skill, event: ev.StatisticsUpdated) -> None:
    library.pool_exposure[skill.level] += event.statistics.exposure - skill.discounted.exposure
    skill.discounted = Discounted(event.statistics, library.discounts)
    if event.metrics:
        skill.metrics = skill.metrics | event.metrics
    library._touch(skill.id)


def _add_evidence(library: Library, skill: Skill, event: ev.EvidenceAdded) -> None:
    skill.evidence = extended(skill.evidence, event, library.age)
    if event.verdict:
        skill.confirmed = library.age
        if event.verdict.excludes_zero and not skill.discovered:
            skill.discovered = True
            library.discoveries += 1
    _set_verdict(library, skill, event.verdict or skill.verdict)


def _set_verdict(library: Library, skill: Skill, verdict: Verdict) -> None:
    skill.verdict = verdict
    (library.decided.add if verdict.is_decided else library.decided.discard)(skill.id)
    library._touch(skill.id)


def _discount(library: Library, factor: float) -> None:
    if factor != 1:
        library.age += half_lives(factor)
        library.discounts.factors.append(factor)
        for family, (rate, weight) in library.baselines.items():
            library.baselines[family] = Baseline(rate, factor * weight)


def _admit(library: Library, skill: Skill, event: ev.SkillAdmitted) -> None:
    library.members[skill.id] = skill
    skill.admitted, skill.pending, skill.against = event.step, event.pending, event.against
    if event.against:
        library.edits_on_trial[event.against] = skill.id
        skill.verdict = Verdict(against=event.against)
    if earlier := library.admitted(skill.restores or ""):
        _restore(library, skill, earlier)
    else:
        skill.batch = event.step
        last_batch = next(reversed(library.batches.values()), (0, 0))
        before, count = library.batches.get(event.step, (sum(last_batch), 0))
        library.batches[event.step] = before, count + 1
    skill.supplied |= event.step == library.step  # only an import admits without closing a step
    if skill.replaces in library.quarantined and library.rules.version > 1:
        library.quarantined.append(skill.id)
    _join(library, skill)
    library._touch(skill.id)


def _restore(library: Library, skill: Skill, earlier: Skill) -> None:
    """The same text goes on with the same tests, and so needs no new share of the error rate."""
    skill.discounted, skill.metrics = Discounted(earlier.statistics), earlier.metrics
    skill.batch, skill.discovered, skill.lapsed = earlier.batch, earlier.discovered, earlier.lapsed
    if earlier.benched and not skill.against:
        skill.benched = True
        library.benched.add(skill.id)
    if earlier.against != skill.against:
        skill.evidence = cleared(earlier.evidence)
        return
    skill.evidence, skill.confirmed = earlier.evidence, earlier.confirmed
    if not library.is_stale(skill, library.age):
        _set_verdict(library, skill, earlier.verdict)
    elif earlier.verdict.is_decided:
        skill.lapsed = earlier.verdict


def _join(library: Library, skill: Skill) -> None:
    skill.discounted = Discounted(skill.statistics, library.discounts)
    _count(library, skill, +1)


def _depart(library: Library, skill: Skill, event: ev.SkillExited) -> None:
    library.departed[skill.id] = skill
    skill.exited, skill.fate, skill.discounted = event.step, event.fate, Discounted(skill.statistics)
    if event.fate == "removed":
        library.banned.append(skill.id)
    library.benched.discard(skill.id)
    library.decided.discard(skill.id)
    if skill.against and library.edits_on_trial.get(skill.against) == skill.id:
        skill.lost_trial = event.rule == TRIAL_RULE
        del library.edits_on_trial[skill.against]
    if edit := library.members.get(library.edits_on_trial.pop(skill.id, "")):
        edit.against, edit.evidence = None, cleared(edit.evidence)
        _set_verdict(library, edit, NO_VERDICT)
    _count(library, skill, -1)
    library._touch(skill.id)


def _count(library: Library, skill: Skill, sign: int) -> None:
    library.pool_sizes[skill.level] += sign
    library.supplied_counts[skill.level] += sign * skill.supplied
    library.pool_exposure[skill.level] += sign * skill.discounted.exposure


def _act(library: Library, act: ev.Act, skill: Skill) -> None:
    covered = _with_revisions(library, skill) if act in ("quarantine", "release") else [skill.id]
    if act == "approve":
        skill.pending, skill.approved = False, True
    elif act == "quarantine":
        library.quarantined += [name for name in covered if name not in library.quarantined]
    elif act == "release":
        library.quarantined = [name for name in library.quarantined if name not in covered]
    elif act == "redact":
        skill.erased = True
    if act in ("release", "redact"):
        library.banned = [name for name in library.banned if name != skill.id]
    for name in covered:
        library._touch(name)


def _with_revisions(library: Library, skill: Skill) -> list[str]:
    """What a quarantine or its release covers: the skill, and all its later versions, on trial or not."""
    line = [skill.id]
    if (skill.fate or skill.id in library.edits_on_trial) and library.rules.version > 1:
        for other in sorted([*library.members.values(), *library.departed.values()], key=lambda e: e.number):
            if other.replaces in line or other.against in line:
                line.append(other.id)
    return line
