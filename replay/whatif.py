"""The recorded evidence under other settings or rules."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import get_args

from pydantic import JsonValue

from ledger import Settings
from ledger.common.text import ERASED, counted, table, wrapped
from ledger.common.validation import overridden, validated
from ledger.core import events as ev
from ledger.core.skills import Level
from ledger.errors import LedgerError
from ledger.retrieval.skill_cache import SkillCache
from ledger.rules import RULES_VERSION, load_rules, rule_set, rules_of
from ledger.rules.types import Rules
from ledger.state.admission import Duplicates, Nearest, recorded_nearest
from ledger.state.decide import decide, decide_import
from ledger.state.facts import Facts
from ledger.state.history import History, skill_texts
from ledger.state.library import INERT_KINDS, Library, evolve

_SAMPLING_SETTINGS = (
    "injection_probability",
    "min_similarity",
    "candidates",
    "selected",
    "relevance_weight",
    "exploration",
    "probation",
    "approval",
    "patience_hours",
)
"""These decide which evidence is gathered, and so can do nothing to evidence that is already there."""

_BETTING_SETTINGS = ("error_rate", "useful_gain")
_HALF_LIVES = ("half_life_episodes", "half_life_hours")
_UNREAD = (
    ev.StatisticsUpdated.kind,
    ev.EvidenceAdded.kind,
    ev.VerdictChanged.kind,
    ev.EpisodeEvaluated.kind,
    *(each.kind for each in get_args(ev.LifecycleEvent)),
)

_IMPORT_DECISIONS = (ev.SkillAdmitted, ev.SkillRejected, ev.SkillExited)

SettingsChange = Callable[[ev.RunStarted], ev.RunStarted]


@dataclass(frozen=True, slots=True)
class DatedFate:
    """`fate` is "kept", "benched", "rejected", an exit or an advised one. `step` is when it came."""

    fate: str
    step: int | None

    @property
    def left(self) -> int | None:
        return self.step if self.fate in ("rejected", *get_args(ev.Fate)) else None


@dataclass(frozen=True, slots=True)
class ChangedSetting:
    actual: JsonValue
    whatif: JsonValue


@dataclass(frozen=True, slots=True)
class ChangedFate:
    """`no_evidence_after` is given where it stays here for longer than evidence on it really came."""

    id: str
    title: str | None
    level: Level
    actual: DatedFate
    whatif: DatedFate
    differs_from: int
    no_evidence_after: int | None


@dataclass(frozen=True, slots=True)
class WhatIf:
    """Of the `changed` settings, the `untestable` decide what evidence comes. No rule reads the `unread`."""

    step: int
    changed: dict[str, ChangedSetting]
    untestable: list[str]
    unread: list[str]
    diverges_at: int | None
    changes: list[ChangedFate]


class _Fates(dict[str, DatedFate]):
    def follow(self, event: ev.Event) -> None:
        match event:
            case ev.SkillAdmitted() | ev.SkillReinstated():
                self[event.skill] = DatedFate("kept", None)
            case ev.SkillRejected() | ev.SkillBenched():
                self[event.skill] = DatedFate(event.kind, event.step)
            case ev.SkillExited():
                self[event.skill] = DatedFate(event.fate, event.step)
            case ev.ExitAdvised() if self[event.skill].step is None:
                self[event.skill] = DatedFate(f"would be {event.fate}", event.step)


def whatif(history: History, rules: str | None = None, assignments: Sequence[str] = ()) -> WhatIf:
    """Each assignment is NAME=VALUE."""
    load_rules(rules or "")
    library = history.library()
    assert library.run is not None
    revised = partial(_revised, rules=rules, assignments=assignments)
    run, other_run = library.run, revised(library.run)
    if other_run.settings.half_life_hours and library.episodes and library.time is None:
        raise LedgerError("This run did not record when its steps closed, which half_life_hours needs.")
    was, now = (each.settings.model_dump() | {"rules": each.rules} for each in (run, other_run))
    changed = {name: ChangedSetting(was[name], now[name]) for name in now if now[name] != was[name]}
    other_rules = rules_of(other_run)
    untestable = [name for name in changed if name in _SAMPLING_SETTINGS]
    if _sampling(library.rules) != _sampling(other_rules):
        untestable.append("the other rules' selection and assignment")
    changes = sorted(_changes(history, *_decide_again(history, revised)), key=lambda each: each.differs_from)
    may_read = other_rules.guarantee or other_rules.own
    unread = [name for name in changed if name in _BETTING_SETTINGS and not may_read]
    diverges_at = changes[0].differs_from if changes else None
    return WhatIf(library.step, changed, untestable, unread, diverges_at, changes)


def _revised(run: ev.RunStarted, rules: str | None, assignments: Sequence[str]) -> ev.RunStarted:
    """A setting at its rule set's default follows the other's. A way to forget replaces the run's."""
    defaults = rules_of(run.model_copy(update={"settings": Settings()})).settings
    given = overridden({}, assignments)
    chosen = {name: value for name, value in run.settings if value != getattr(defaults, name)}
    if given.keys() & {"discount", *_HALF_LIVES}:
        chosen = {name: value for name, value in chosen.items() if name not in _HALF_LIVES}
    name = rules or run.rules
    other = rule_set(name, validated(Settings, chosen | given, "--set"))
    version = RULES_VERSION if other.own else run.rules_version  # a user's rules build on the present ones
    update = {"rules": name, "rules_version": version, "own_rules": other.own, "settings": other.settings}
    return run.model_copy(update=update)


def _sampling(rules: Rules) -> tuple[object, ...]:
    return rules.select, rules.reserve, rules.assign


def _decide_again(history: History, revised: SettingsChange) -> tuple[_Fates, _Fates, dict[str, int]]:
    """The recorded outcomes, those that the facts lead to, and the last step with evidence on each skill."""
    library, facts, actual, other = Library(), Facts(), _Fates(), _Fates()
    last_evidence: dict[str, int] = {}
    inherited: ev.RunBranched | None = None
    skill_cache = SkillCache(history.store, embedder=None)
    for _, step, event in history.entries(kinds=ev.EVENT_TYPES.keys() - _UNREAD):
        facts.add([event])
        if event.kind in INERT_KINDS:
            continue
        actual.follow(event)
        if isinstance(event, ev.RunStarted):
            _start(library, revised(event), inherited)
            skill_cache = SkillCache(history.store, embedder=None)  # the embedder may have changed
        elif isinstance(event, ev.RunBranched):
            inherited = event
        elif isinstance(event, ev.OperatorActed):
            evolve(library, event)
        # A step's decisions begin with its discount, and an import's with its first deletion or admission.
        elif (closing := isinstance(event, ev.EvidenceDiscounted)) or (
            (facts.proposals or facts.deletes) and isinstance(event, _IMPORT_DECISIONS)
        ):
            rule = decide if closing else decide_import
            derived = rule(library, facts, library.rules, _nearest(skill_cache, library, facts))
            clock = [] if facts.time is None else [ev.ClockRead(time=facts.time)]
            for each in (*clock, *facts.proposals, *derived):
                evolve(library, each)
                other.follow(each)
            last_evidence |= {assignment.skill: step for assignment in facts.assignments}
            facts = Facts()
    return actual, other, last_evidence


def _start(library: Library, run: ev.RunStarted, branched: ev.RunBranched | None) -> None:
    """Where a branch scores in another way than its parent, skills take the sums that it recorded."""
    scoring = library.run and library.rules.scoring
    if evolve(library, run).rules.scoring != scoring and branched:
        sums = {
            name: branched.statistics.get(name, ev.Statistics())
            for name in library.members | library.departed
        }
        evolve(library, branched.model_copy(update={"statistics": sums}))


def _nearest(skill_cache: SkillCache, library: Library, facts: Facts) -> Nearest:
    """Another library has other neighbours. Those that the record does not name are measured now."""
    likeness = skill_cache.likeness(library, facts.proposals)

    def nearest(proposal: ev.SkillProposed, duplicates: Duplicates) -> list[ev.Neighbour]:
        found = (*likeness.nearest(proposal, duplicates), *recorded_nearest(proposal, duplicates))
        return sorted({each.skill: each for each in found}.values(), key=lambda each: -each.similarity)

    return nearest


def _changes(
    history: History, actual: _Fates, other: _Fates, last_evidence: dict[str, int]
) -> Iterator[ChangedFate]:
    differing = [each for _, each in history.proposals() if actual[each.skill] != other[each.skill]]
    texts = skill_texts(history.store, (proposal.text for proposal in differing))
    for proposal in differing:
        was, now, text = actual[proposal.skill], other[proposal.skill], texts.get(proposal.text)
        until = history.last_step if now.left is None else now.left
        # An outside agent may have gone on using a skill that had left.
        seen_until = until if was.left is None else max(was.left, last_evidence.get(proposal.skill, 0))
        yield ChangedFate(
            id=proposal.skill,
            title=text.title if text else None,
            level=proposal.level,
            actual=was,
            whatif=now,
            differs_from=min(step for step in (was.step, now.step) if step is not None),
            no_evidence_after=seen_until if seen_until < until else None,
        )


def whatif_as_text(result: WhatIf, limit: int | None = None) -> str:
    changed = ", ".join(
        f"{name} {_shown(values.whatif)} in place of {_shown(values.actual)}"
        for name, values in result.changed.items()
    )
    changes = result.changes
    outcome = (
        f"the fate or exit step of {counted(len(changes), 'skill')} differs" if changes else "no fate differs"
    )
    sections = [wrapped(f"With {changed or 'nothing changed'}, {outcome} by step {result.step}.", "")]
    if changes:
        hidden = f"\nand {len(changes) - limit:,} more" if limit and len(changes) > limit else ""
        header = ["skill", "really", "what if", "caveat", "title"]
        sections.append(table(header, [_row(change) for change in changes[:limit]]) + hidden)
    if limits := list(_limits(result)):
        sections.append("\n".join(["What this cannot know", *map(wrapped, limits)]))
    return "\n\n".join(sections)


def _shown(value: object) -> str:
    return "none" if value is None else str(value).lower()


def _row(change: ChangedFate) -> list[str]:
    was, now = (
        each.fate + ("" if each.step is None else f" at {each.step}")
        for each in (change.actual, change.whatif)
    )
    last = change.no_evidence_after
    caveat = "" if last is None else f"no evidence after {last}"
    return [change.id, was, now, caveat, (change.title or ERASED)[:50]]


def _limits(result: WhatIf) -> Iterator[str]:
    if result.unread:
        yield f"Only the calibrated rules read {' and '.join(result.unread)}. Add --rules calibrated."
    if result.untestable:
        yield (
            f"The effect of {', '.join(result.untestable)}: that changes which evidence is gathered, "
            "which only a new run can show."
        )
    if any(change.no_evidence_after is not None for change in result.changes):
        yield (
            "Once a skill had really left or been rejected, no evidence on it came. Where it stays here, "
            "it is judged on old evidence alone, and more might have taken it out or saved it."
        )
    if result.changed:
        start = "" if result.diverges_at is None else f" The libraries part at step {result.diverges_at}."
        yield (
            "Other figures or another library would have been retrieved differently, and would have led to "
            f"other episodes, other proposals and another policy. Only recorded ones are used.{start}"
        )
