"""A skill's text, and how it reads in a prompt (Appendices D.1 and E.2)."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, StringConstraints, TypeAdapter

from ledger.core.prompt_text import list_item

Level = Literal["task", "step"]
LEVELS: tuple[Level, ...] = ("task", "step")
Reserved = Literal["task", "step", "both"]
"""The level of skills that an episode is kept free of."""
Applies = Literal["similar", "always", "chosen"]
"""When a skill is selected: if its key is like the query, whatever the query, or only if asked for by name.

A skill of a family is confined to that family in each case, so "always" then means the whole family.
"""
MAX_TEXT_LENGTH = 1_000_000
"""A longer text cannot be a candidate at all. The guards have lower limits."""

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_TEXT_LENGTH)]
_HEADINGS = {"task": "## Skills for this task", "step": "## Skills for this step"}


class SkillText(BaseModel):
    """The policy reads `title` and `principle`. `when_to_apply` is the retrieval key."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    title: _Text
    principle: _Text
    when_to_apply: _Text

    @property
    def whole(self) -> str:
        return f"{self.title}\n{self.principle}\n{self.when_to_apply}"


Fits = Callable[[Sequence[SkillText]], bool]
"""Whether a prompt has room for these skills together."""


class FolderText(SkillText):
    """`files` is the fingerprint of the skill's folder, so two skills that differ in a script are unequal."""

    files: str


_STORED_TEXT: TypeAdapter[SkillText] = TypeAdapter(SkillText | FolderText)


def parse_text(stored: bytes) -> SkillText:
    """What the `text` of a proposal names."""
    return _STORED_TEXT.validate_json(stored)


def is_free_of(reserved: Reserved | None, level: Level) -> bool:
    return reserved in (level, "both")


def skill_section(level: Level, skills: Sequence[SkillText]) -> str:
    """The Markdown section for one level's injected skills; empty when there are none."""
    if not skills:
        return ""
    return "\n".join([_HEADINGS[level], *map(_entry, skills)])


@lru_cache(maxsize=1024)  # it is asked for at every turn
def _entry(skill: SkillText) -> str:
    return list_item(skill.title, skill.principle)
