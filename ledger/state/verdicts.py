"""Verdicts for readers: by family, what is still needed, and those of ledgers that recorded none."""

from dataclasses import replace

from ledger.core import events as ev
from ledger.core.verdicts import Verdict
from ledger.rules import rule_set, verdicts
from ledger.rules.evidence import present_span
from ledger.state.facts import Facts
from ledger.state.history import History
from ledger.state.judging import judge
from ledger.state.library import EVOLVING_KINDS, Library, Skill, evolve

_JUDGED_KINDS = EVOLVING_KINDS | {ev.SkillAssigned.kind, ev.EpisodeFinished.kind}


def judged_library(history: History, step: int | None = None) -> Library:
    """Like `history.library`, with the verdicts of version 1 of the rules derived from the facts.

    The evidence starts anew in the first step under a later version, so those verdicts end with that step.
    """
    library = history.library(step)
    if derived_until(history) is None:
        return library
    old = _judge_again(history, library.step)[0]
    if old.step == library.step:
        library.discoveries, library.decided = old.discoveries, old.decided & library.members.keys()
    for name, was in (old.members | old.departed).items():
        skill = library.admitted(name)
        assert skill is not None
        if (library.step if skill.exited is None else skill.exited) <= old.step:
            skill.evidence, skill.verdict, skill.lapsed = was.evidence, was.verdict, was.lapsed
            skill.confirmed, skill.discovered = was.confirmed, was.discovered
        else:
            skill.lapsed = skill.lapsed or (was.verdict if was.verdict.is_decided else was.lapsed)
    return library


def derived_until(history: History) -> int | None:
    """The last step under version 1 of the rules, which recorded no verdicts. None if it began later."""
    starts = history.all_of(ev.RunStarted)
    if not any(run.rules_version == 1 for _, run in starts):
        return None
    return next((step for step, run in starts if run.rules_version > 1), history.last_step)


def is_derived(history: History, step: int) -> bool:
    until = derived_until(history)
    return until is not None and step <= until


def derived_changes(history: History) -> list[ev.VerdictChanged]:
    """All changes of verdict in the steps of version 1, which it scans, and in the step that follows."""
    if (until := derived_until(history)) is None:
        return []
    old, changes = _judge_again(history, until)
    ending = old.decided & history.library(until).members.keys() if until < history.last_step else ()
    return changes + [
        ev.VerdictChanged(skill=name, step=until + 1, verdict=Verdict(), ended=old.members[name].verdict)
        for name in old.in_order(ending)
    ]


def family_verdicts(library: Library, skill: Skill) -> dict[str, Verdict]:
    """For a skill that was tried in several families. They are named by their `family_key`."""
    age = library.age if skill.fate is None else skill.confirmed
    if len(skill.evidence.families) < 2 or library.is_stale(skill, age) or skill.verdict.effect is None:
        return {}
    found = verdicts.by_family(skill.evidence, library.error_share(skill), age, library.rules.settings)
    return {family: replace(verdict, against=skill.against) for family, verdict in found.items()}


def episodes_needed(library: Library, skill: Skill) -> int | None:
    """Roughly how many more episodes must select an undecided member. None if it has no present evidence."""
    span = present_span(skill.evidence, library.age)
    if span is None or skill.fate or skill.verdict.is_decided or skill.verdict.effect is None:
        return None
    claim = verdicts.Claim(span, library.error_share(skill))
    return verdicts.episodes_needed(claim, library.discoveries, library.rules.settings)


def _judge_again(history: History, until: int) -> tuple[Library, list[ev.VerdictChanged]]:
    """The steps of version 1 as they were recorded, with the verdicts that their episodes lead to."""
    library, facts = Library(), Facts()
    changes: list[ev.VerdictChanged] = []
    for _, step, event in history.entries(0, history.end_of(until + 1), kinds=_JUDGED_KINDS):
        if step > until:
            continue
        if isinstance(event, ev.RunStarted) and event.rules_version > 1:
            break
        derived: list[ev.Derived] = []
        if isinstance(event, ev.EvidenceDiscounted):
            assert library.run is not None
            rules = rule_set(library.run.rules, library.run.settings)
            derived, facts = judge(library, facts, event.factor, rules).events, Facts()
        facts.add([event])
        for each in (event, *derived):
            evolve(library, each)
        changes += (each for each in derived if isinstance(each, ev.VerdictChanged))
    return library, changes
