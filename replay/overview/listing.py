"""A listing of skills, filtered and sorted."""

from collections.abc import Collection
from typing import Any, NamedTuple

from ledger.common.text import counted
from ledger.core.families import family_key
from ledger.errors import LedgerError, suggestion
from ledger.state.history import History
from ledger.state.verdicts import judged_library
from replay.state.skills import STATUSES, SkillState, rejected_states, skill_states, skill_table

_LARGEST_FIRST = ("effect", "utility", "mastery", "evidence", "exposure")
SORT_KEYS = ("admitted", "exited", "status", "level", "family", "title", *_LARGEST_FIRST)


class SkillFilter(NamedTuple):
    """With no `statuses`, all but the rejected pass. `text` is sought in the id and all three texts."""

    statuses: Collection[str] = ()
    level: str | None = None
    family: str | None = None
    text: str = ""
    verdicts: Collection[str] = ()

    def passes(self, skill: SkillState) -> bool:
        words = " ".join(
            filter(None, [skill.id, skill.title, skill.principle, skill.when_to_apply])
        ).casefold()
        return (
            (not self.statuses or skill.status in self.statuses)
            and (not self.verdicts or (skill.verdict in self.verdicts and not skill.against))
            and self.level in (None, skill.level)
            and (self.family is None or family_key(self.family) == family_key(skill.family or ""))
            and all(word in words for word in self.text.casefold().split())
        )


def list_skills(
    history: History, step: int | None, wanted: SkillFilter, sort: str = "admitted", reverse: bool = False
) -> list[SkillState]:
    """Figures sort from the largest down, and the rest upwards. Skills that lack the key come last."""
    library = judged_library(history, step)
    skills = skill_states(history, library)
    if "rejected" in wanted.statuses:
        rejected = (event for _, event in history.proposals() if event.skill in library.rejected)
        skills += rejected_states(history, library, rejected)
    families = sorted({*library.baselines, *(skill.family for skill in skills if skill.family)})
    if wanted.family is not None and family_key(wanted.family) not in map(family_key, families):
        raise LedgerError(f"There is no family {wanted.family!r}.{suggestion(wanted.family, families)}")

    def key(skill: SkillState) -> Any:
        value = STATUSES.index(skill.status) if sort == "status" else getattr(skill, sort)
        return value.casefold() if isinstance(value, str) else value

    skills = list(filter(wanted.passes, skills))
    keyed = [skill for skill in skills if key(skill) is not None]
    keyed.sort(key=key, reverse=reverse != (sort in _LARGEST_FIRST))
    return keyed + [skill for skill in skills if key(skill) is None]


def skills_as_text(skills: list[SkillState], total: int) -> str:
    """`total` is how many fit the filter, of which these may be only the first."""
    if not skills:
        return "No skill fits."
    first = f"The first {len(skills):,} of " if len(skills) < total else ""
    return f"{skill_table(skills)}\n\n{first}{counted(total, 'skill')}."
