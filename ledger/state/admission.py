"""Which of a step's or an import's proposals enter the library, and whom they replace."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ledger.core import events as ev
from ledger.core.skills import Level
from ledger.rules.types import Rules
from ledger.state.library import Library, is_spared

GUARD_RULE = "guard"
REVISION_RULE = "revision"
SYNC_RULE = "sync"


class Pools:
    """Who is in the library while a step is decided. It keeps the changes alone, and copies nothing."""

    def __init__(self, library: Library, rules: Rules) -> None:
        self._library, self._rules = library, rules
        self._changed: dict[str, tuple[Level, bool] | None] = {}
        self.sizes, self._supplied = library.pool_sizes.copy(), library.supplied_counts.copy()

    def level_of(self, name: str) -> Level | None:
        """None for a skill that is in no pool."""
        place = self._place(name)
        return place[0] if place else None

    def load(self, level: Level) -> int:
        """How many skills count against the pool's capacity."""
        return self.sizes[level] - (self._supplied[level] if is_spared(True, self._rules) else 0)

    def add(self, name: str, level: Level, supplied: bool) -> None:
        self._changed[name] = level, supplied
        self.sizes[level] += 1
        self._supplied[level] += supplied

    def discard(self, name: str) -> None:
        if place := self._place(name):
            self._changed[name] = None
            self.sizes[place[0]] -= 1
            self._supplied[place[0]] -= place[1]

    def without(self, exits: Sequence[ev.SkillExited]) -> "Pools":
        pools = Pools(self._library, self._rules)
        pools._changed = self._changed.copy()
        pools.sizes, pools._supplied = self.sizes.copy(), self._supplied.copy()
        for each in exits:
            pools.discard(each.skill)
        return pools

    def _place(self, name: str) -> tuple[Level, bool] | None:
        if name in self._changed:
            return self._changed[name]
        skill = self._library.members.get(name)
        return (skill.level, skill.supplied) if skill else None


class Duplicates(NamedTuple):
    """Whether a skill blocks a candidate that is alike, and whether it blocks one whose text is equal."""

    if_alike: Callable[[str], bool]
    if_equal: Callable[[str], bool]

    def block(self, neighbour: ev.Neighbour) -> bool:
        return (self.if_equal if neighbour.similarity == 1 else self.if_alike)(neighbour.skill)


Nearest = Callable[[ev.SkillProposed, Duplicates], Sequence[ev.Neighbour]]
"""The skills that could block a candidate, nearest first."""


def recorded_nearest(proposal: ev.SkillProposed, duplicates: Duplicates) -> list[ev.Neighbour]:
    return list(filter(duplicates.block, proposal.nearest))


class AdmissionContext(NamedTuple):
    """The library as candidates meet it. `estimate` gives the figures that a replaced skill leaves with.

    `trials` has the edit that is being tried against each old version.
    """

    step: int
    pools: Pools
    banned: set[str]
    benched: set[str]
    trials: dict[str, str]
    estimate: Callable[[str, Level], ev.Estimate]
    is_supplied: Callable[[ev.SkillProposed], bool]
    capped: bool


def admit(
    proposals: Sequence[ev.SkillProposed], context: AdmissionContext, rules: Rules, nearest: Nearest
) -> Iterator[ev.SkillAdmitted | ev.SkillRejected | ev.SkillExited]:
    """Put into the pools each candidate that passed the guards, is within the cap and is no duplicate."""
    entered: Counter[Level] = Counter()
    for proposal in proposals:
        level, old, supplied = proposal.level, proposal.replaces, context.is_supplied(proposal)
        capped = context.capped and not (old or proposal.refused or is_spared(supplied, rules))
        duplicates = _duplicates(proposal, context, rules)
        closest = None if proposal.refused else next(iter(nearest(proposal, duplicates)), None)
        decision = _decision(proposal, closest, entered[level] if capped else None, context, rules)
        if isinstance(decision, ev.SkillRejected):
            yield decision
            continue
        entered[level] += capped
        against, replaced = _succession(proposal, context, rules)
        yield decision.model_copy(update={"against": against})
        context.pools.add(proposal.skill, level, supplied)
        if against:
            context.trials[against] = proposal.skill
        for name in replaced:
            if old_level := context.pools.level_of(name):
                context.pools.discard(name)
                yield ev.SkillExited(
                    skill=name,
                    step=context.step,
                    fate="revised",
                    rule=REVISION_RULE,
                    conditions=(),
                    estimate=context.estimate(name, old_level),
                )


def _succession(
    proposal: ev.SkillProposed, context: AdmissionContext, rules: Rules
) -> tuple[str | None, list[str]]:
    """The version that a revision is tried against, if any, and those whose place it takes at once."""
    if not (named := proposal.replaces):
        return None, []
    old = next((each for each, edit in context.trials.items() if edit == named), named)
    earlier_edits = [context.trials[old]] if old in context.trials else []
    is_saved_anew = named != old and proposal.restores == named
    if (
        (proposal.on_trial or is_saved_anew)
        and rules.judges
        and context.pools.level_of(old) == proposal.level
    ):
        return old, earlier_edits
    return None, [*earlier_edits, old]


def _duplicates(proposal: ev.SkillProposed, context: AdmissionContext, rules: Rules) -> Duplicates:
    def if_equal(name: str) -> bool:
        if proposal.restores and name == proposal.replaces:
            return False  # a file that was only saved anew has the text of the skill that it replaces
        return name in context.banned or context.pools.level_of(name) == proposal.level

    def if_alike(name: str) -> bool:
        excused = rules.admission.tries_corrections and (name in context.banned or name in context.benched)
        return not (proposal.replaces or excused) and if_equal(name)

    return Duplicates(if_alike, if_equal)


def _decision(
    proposal: ev.SkillProposed,
    closest: ev.Neighbour | None,
    entered: int | None,
    context: AdmissionContext,
    rules: Rules,
) -> ev.SkillAdmitted | ev.SkillRejected:
    tests = rules.admission.tests(entered, closest.similarity if closest else None, rules.settings)
    failed = next((rule for rule, condition in tests.items() if not condition.holds), None)
    passed = REVISION_RULE if proposal.replaces else rules.admission.rule
    decision = ev.SkillRejected(
        skill=proposal.skill,
        step=context.step,
        rule=f"{GUARD_RULE}: {proposal.refused}" if proposal.refused else failed or passed,
        conditions=tuple(tests.values()),
        compared_by="embedding" if proposal.vector else "text",
        nearest=closest.skill if closest else None,
    )
    if failed or proposal.refused:
        return decision
    return ev.SkillAdmitted(**dict(decision), pending=rules.settings.approval)
