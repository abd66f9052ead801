"""Which skills help, which harm and which can go. The summary and the report both count from here."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from ledger.common.text import counted
from ledger.core.verdicts import Finding
from replay.state.skills import SkillState
from replay.state.verdicts import costs_in_words

MOST_NAMED, BEST_MEASURED = 5, 8


@dataclass(frozen=True)
class SkillsByVerdict:
    """Each member is in one of the first eight lists, and the first four hold those in use.

    Of the skills that have left, `harmed` has those with the verdict, and `removed` and `retired` the rest
    of those fates. `once_helped` are not known to help any more, or have left.
    """

    helps: list[SkillState] = field(default_factory=list)
    harms: list[SkillState] = field(default_factory=list)
    negligible: list[SkillState] = field(default_factory=list)
    undecided: list[SkillState] = field(default_factory=list)
    on_trial: list[SkillState] = field(default_factory=list)
    pending: list[SkillState] = field(default_factory=list)
    quarantined: list[SkillState] = field(default_factory=list)
    erased: list[SkillState] = field(default_factory=list)
    harmed: list[SkillState] = field(default_factory=list)
    removed: list[SkillState] = field(default_factory=list)
    retired: list[SkillState] = field(default_factory=list)
    once_helped: list[SkillState] = field(default_factory=list)


def by_verdict(skills: Sequence[SkillState]) -> SkillsByVerdict:
    """The surest or best measured come first, or for those that have left the latest."""
    found = SkillsByVerdict()
    for skill in sorted(skills, key=lambda skill: -(skill.exited or 0)):
        if place := _place(skill):
            getattr(found, place).append(skill)
        is_over = place in ("undecided", "negligible") or (skill.exited is not None and not skill.erased)
        if is_over and skill.helped_until:
            found.once_helped.append(skill)
    found.helps.sort(key=lambda skill: -skill.interval[0])
    found.harms.sort(key=lambda skill: skill.interval[1])
    found.negligible.sort(key=lambda skill: not costs_in_words(skill.metrics))
    found.undecided.sort(key=lambda skill: (skill.interval[1] - skill.interval[0], -skill.exposure))
    found.once_helped.sort(key=attrgetter("helped_until"), reverse=True)
    return found


def _place(skill: SkillState) -> str | None:
    if skill.exited is not None:
        if skill.verdict == "harms" and not skill.against:
            return "harmed"
        return skill.status if skill.status in ("removed", "retired") else None
    if skill.erased:
        return "erased"
    if skill.status in ("pending", "quarantined"):
        return skill.status
    return "on_trial" if skill.against else skill.verdict


def remarks(found: SkillsByVerdict, unit: str, has_uncounted: bool) -> Iterator[str]:
    """What there is to say beside the lists of those that help, harm and can go. Names are untrusted."""
    lists = {"help": found.helps, "harm": found.harms, "be negligible": found.negligible}
    if unknown := [verb for verb, skills in lists.items() if not skills]:
        yield f"No skill in use is known to {in_series(unknown, 'or')}."
    yield from _undecided(found.undecided, unit, has_uncounted)
    for lead, names in {
        "Helpful in some families": _by_family([*found.harms, *found.negligible, *found.undecided], "helps"),
        "Harmful in some families": _by_family([*found.helps, *found.negligible, *found.undecided], "harms"),
        "Helped earlier": [f"{skill.id} (until step {skill.helped_until})" for skill in found.once_helped],
        "Harmed earlier, and still in use": [
            f"{skill.id} (until step {past.span.last_step})"
            for skill in found.undecided
            if (past := skill.lapsed) and past.span and past.verdict == "harms" and not past.against
        ],
        "Removed by the rule for harm, short of a verdict": [skill.id for skill in found.removed],
        "Retired as no longer needed": [*map(_with_costs, found.retired)],
        "Edits on trial": [f"{skill.id} (against {skill.against})" for skill in found.on_trial],
        "Not in use, as they await approval": [*map(_with_verdict, found.pending)],
        "Not in use, as they are in quarantine": [*map(_with_verdict, found.quarantined)],
        "Not in use, as their text was erased": [*map(_with_verdict, found.erased)],
    }.items():
        if names:
            yield f"{lead}: {some_of(names)}."


def _undecided(skills: Sequence[SkillState], unit: str, has_uncounted: bool) -> Iterator[str]:
    if not skills:
        return
    said = f"{counted(len(skills), 'skill')} {'is' if len(skills) == 1 else 'are'} undecided."
    # After a few episodes, a skill may look near to a verdict by luck alone.
    needs = {skill.id: skill.episodes_needed for skill in skills[:BEST_MEASURED] if skill.episodes_needed}
    if needs:
        nearest = min(needs, key=needs.__getitem__)
        which = (
            nearest if len(needs) == 1 else f"Of the best measured, {nearest} is nearest to a verdict, and"
        )
        said += f" {which} needs about {counted(needs[nearest], f'more {unit}')}."
    if untried := [skill.id for skill in skills if not skill.exposure]:
        said += f" No {unit}{' that counts' if has_uncounted else ''} has selected {some_of(untried)}."
    yield said
    if costly := [_with_costs(skill) for skill in skills if costs_in_words(skill.metrics)]:
        yield f"Undecided, but with a clear effect on the metrics: {some_of(costly)}."


def _by_family(skills: Sequence[SkillState], verdict: Finding) -> list[str]:
    return [f"{skill.id} ({', '.join(names)})" for skill in skills if (names := skill.families_with(verdict))]


def _with_costs(skill: SkillState) -> str:
    return f"{skill.id} ({costs})" if (costs := costs_in_words(skill.metrics)) else skill.id


def _with_verdict(skill: SkillState) -> str:
    return skill.id if skill.verdict == "undecided" else f"{skill.id} (last verdict: {skill.verdict})"


def in_series(parts: Sequence[str], conjunction: str) -> str:
    *first, last = parts
    return f"{', '.join(first)} {conjunction} {last}" if first else last


def some_of(names: Sequence[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
