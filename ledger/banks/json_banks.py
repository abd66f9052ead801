"""The banks that are one JSON file: SkillRL's, D2Skill's and our own. Their sections tell them apart."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from ledger.banks.entries import (
    MAX_ENTRIES,
    MAX_ENTRY_SIZE,
    STAMP,
    Bank,
    BankEntry,
    ExportedSkill,
    Json,
    entry,
    lowered,
    shortened,
)
from ledger.common.jsonl import unique
from ledger.core.candidates import Candidate
from ledger.core.skills import SkillText
from ledger.errors import suggestion

_MAX_SECTIONS, _MAX_STAMP, _MAX_CATEGORY = 100, 200, 1_000


class _Section(NamedTuple):
    """`names` has our name for each key that is not ours already."""

    format: str
    names: Mapping[str, str]
    level: str = "task"
    by_category: bool = False


_SKILL = {"skill_id": "id", "retrieval_obs": "key"}
_MISTAKE = {
    "mistake_id": "id",
    "description": "title",
    "how_to_avoid": "principle",
    "why_it_happens": "when_to_apply",
}
_SECTIONS = {
    "general_skills": _Section("skillrl", _SKILL),
    "task_specific_skills": _Section("skillrl", _SKILL, by_category=True),
    "query_type_skills": _Section("skillrl", _SKILL, by_category=True),
    "common_mistakes": _Section("skillrl", _MISTAKE),
    "task_skills": _Section("d2skill", _SKILL),
    "step_skills": _Section("d2skill", _SKILL, "step"),
    "skills": _Section("json", _SKILL),
}
_CATEGORIES = {"pick": "pick_and_place", "look": "look_at_obj_in_light"}
_FAMILIES = {
    **{category: family for family, category in _CATEGORIES.items()},
    **{family: family for family in ("clean", "heat", "cool")},
    "examine": "look",
    "pick_two_obj_and_place": "pick2",
}
"""Our ALFWorld family for each of SkillRL's categories. Any other is a family of its own name."""


def read(path: Path, text: str) -> Bank:
    """Raises ValueError, with the cause."""
    sections = _parsed(text)
    if len(sections) > _MAX_SECTIONS:
        raise ValueError(f"it is over the limit of {_MAX_SECTIONS} sections")
    metadata = sections.pop("metadata", None)
    stamp = {key: metadata.get(key) for key in STAMP} if isinstance(metadata, dict) else {}
    stamped = bool(stamp) and None not in stamp.values() and len(repr(stamp)) <= _MAX_STAMP
    note = {"exported": stamp} if stamped else {}
    known = [name for name in sections if name in _SECTIONS]
    unknown = [
        f"{name}: this section is unknown.{suggestion(name, _SECTIONS)}"
        for name in (shortened(name) for name in sections if name not in _SECTIONS)
    ]
    if not known:
        raise ValueError(" ".join([f"it has none of the sections {', '.join(_SECTIONS)}.", *unknown[:3]]))
    found = (each for name in known for each in _section(name, sections[name], note))
    entries = list(islice(found, MAX_ENTRIES + 1))
    if len(entries) > MAX_ENTRIES:
        raise ValueError(f"it is over the limit of {MAX_ENTRIES:,} entries")
    return Bank(
        path, _SECTIONS[known[0]].format, entries, unknown, ["metadata"] if metadata and not stamped else []
    )


def _parsed(text: str) -> dict[str, Any]:
    try:
        from_json(text)  # unlike json, it bounds nesting and gives that fault a line too
    except ValueError as error:
        cause = str(error).replace("recursion limit exceeded", "it is nested too deeply")
        raise ValueError(f"it is neither JSON nor a SKILL.md: {cause}") from None
    data = json.loads(text, object_pairs_hook=unique, parse_float=_number, parse_constant=_number)
    if not isinstance(data, dict):
        raise ValueError('it is not a JSON object. Put a list of skills in {"skills": [...]}')
    return lowered(data)


def _number(text: str) -> float | str:
    """A note must be JSON, which has no NaN."""
    return number if math.isfinite(number := float(text)) else text


def _section(name: str, content: object, note: Mapping[str, Any]) -> Iterator[BankEntry]:
    section = _SECTIONS[name]
    if not (section.by_category and content):
        yield from _listed(content, name, section, None, note)
    elif isinstance(content, dict):
        for category, skills in filter(itemgetter(1), content.items()):
            family = _family(category[:_MAX_CATEGORY])  # still too long for a family, but cheap to refuse
            yield from _listed(skills, f"{name}.{shortened(category)}", section, family, note)
    else:
        yield BankEntry(name, None, "this is not an object that maps categories to lists.")


def _family(category: str) -> str:
    return _FAMILIES.get(category.strip().lower(), category)


def _listed(
    content: object, place: str, section: _Section, family: str | None, note: Mapping[str, Any]
) -> Iterator[BankEntry]:
    if isinstance(content, list):
        for number, each in enumerate(content, 1):
            yield _entry(each, f"{place}, entry {number}", section, family, note)
    elif content:
        yield BankEntry(place, None, "this is not a list.")


def _entry(
    given: object, place: str, section: _Section, family: str | None, note: Mapping[str, Any]
) -> BankEntry:
    if not isinstance(given, dict):
        return BankEntry(place, None, "this is not an object.")
    if len(json.dumps(given, ensure_ascii=False)) > MAX_ENTRY_SIZE:
        return BankEntry(place, None, f"it is over the limit of {MAX_ENTRY_SIZE:,} characters.")
    try:
        fields = {key: value for key, value in lowered(given).items() if value is not None}
    except ValueError as error:
        return BankEntry(place, None, f"{error}.")
    for theirs, ours in section.names.items():
        if theirs in fields:
            fields[f"other {ours}"], fields[ours] = fields.get(ours), fields.pop(theirs)
    if isinstance(fields.get("level"), str):
        fields["level"] = fields["level"].strip().lower()
    earlier = fields.pop("note") if isinstance(fields.get("note"), dict) else {}
    earlier = {key: value for key, value in earlier.items() if key not in ("file_hash", "folder_name")}
    fields = {"level": section.level, "family": family} | fields
    # SkillRL gives a task all general skills and all of its category. Our exports say for themselves.
    if section.format == "skillrl" and fields["level"] == "task" and "exported" not in note:
        fields.setdefault("applies", "always")
    read = entry(place, section.format, fields, {**earlier, **note})
    problem = read.problem
    for theirs, ours in _MISTAKE.items() if section.names is _MISTAKE else ():
        problem = problem.replace(ours, theirs)
    return read._replace(problem=problem)


def skillrl_text(skills: Sequence[ExportedSkill], stamp: Json) -> str:
    """SkillRL has no step level and no keys, so those go in fields that it ignores."""
    general: list[Json] = []
    specific: dict[str, list[Json]] = {}
    for skill, evidence in skills:
        category = skill.family and _CATEGORIES.get(skill.family, skill.family)
        fields = {
            "skill_id": skill.id,
            **_words(skill),
            "level": skill.level if skill.level == "step" else None,
            "family": skill.family if category and _family(category) != skill.family else None,
            "retrieval_obs": skill.key,
            "applies": skill.applies,
            "evidence": evidence or None,
        }
        (specific.setdefault(category, []) if category else general).append(_present(fields))
    return _text(stamp, general_skills=general, task_specific_skills=specific, common_mistakes=[])


def d2skill_text(skills: Sequence[ExportedSkill], stamp: Json) -> str:
    """The `utility` is ours, and not D2Skill's running mean."""
    pools: dict[str, list[Json]] = {"task_skills": [], "step_skills": []}
    for skill, evidence in skills:
        fields = {
            "skill_id": skill.id,
            **_words(skill),
            "family": skill.family,
            "retrieval_obs": skill.key,
            "applies": None if skill.applies == "similar" else skill.applies,
            "utility": evidence["utility"],
            "retrieval_count": evidence["exposure"],
            "created_at_step": evidence["admitted"],
            "evidence": evidence,
        }
        pools[f"{skill.level}_skills"].append(_present(fields))
    return _text(stamp, **pools)


def own_text(skills: Sequence[ExportedSkill], stamp: Json) -> str:
    entries = [
        skill.model_dump(include={"id", "level", "family", "key", "applies"})
        | _words(skill)
        | {"evidence": evidence, "note": skill.note}
        for skill, evidence in skills
    ]
    return _text(stamp, skills=entries)


def _words(skill: Candidate) -> Json:
    return skill.text.model_dump(include={*SkillText.model_fields})


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}


def _text(stamp: Json, **sections: object) -> str:
    return json.dumps({"metadata": stamp, **sections}, indent=2, ensure_ascii=False) + "\n"
