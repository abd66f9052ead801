"""Writing Agent Skills. A skill that came as a folder is written as it came; any other gets a SKILL.md."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, count, islice
from pathlib import Path

from ledger.banks import front_matter
from ledger.banks.entries import MAX_ENTRY_SIZE, ExportedSkill, Json
from ledger.banks.skill_md import MANIFEST, OURS, Manifest, description_for
from ledger.core.candidates import Candidate
from ledger.core.folders import MAIN_FILE, SkillFile, is_inside

_MAX_NAME, _MAX_COMPATIBILITY = 64, 500
_MAX_NAME_BYTES = 240


def write_skills(skills: Sequence[Candidate], root: Path, *, nested: bool = False) -> list[str]:
    """Give each skill a folder in `root`, and return their names. `root` must not hold these yet.

    With `nested`, a skill that came inside another's folder is put there again, if that one is written too.
    """
    names = _folder_names(skills, nested)
    for name, skill in zip(names, skills, strict=True):
        if skill.folder:
            _write_files(root / name, skill.folder.files)
        else:
            (root / name).mkdir()
            (root / name / MAIN_FILE).write_bytes(_text(name, skill).encode())
    return names


def write_export(
    skills: Sequence[ExportedSkill], stamp: Json, left_out: Mapping[str, str], root: Path
) -> None:
    root.mkdir()
    names = write_skills([each.candidate for each in skills], root, nested=True)
    evidence = {
        name: {"id": each.candidate.id, **each.evidence} for name, each in zip(names, skills, strict=True)
    }
    manifest = Manifest(metadata=stamp, skills=evidence, left_out={**left_out})
    (root / MANIFEST).write_bytes(f"{manifest.model_dump_json(indent=2)}\n".encode())


def _write_files(folder: Path, files: Iterable[SkillFile]) -> None:
    for each in files:
        (path := folder / each.path).parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(each.content)
        path.chmod(each.mode)


def _folder_names(skills: Sequence[Candidate], nested: bool) -> list[str]:
    """Skills keep the names of their folders before any name is made up. Letter case tells none apart."""
    given = [_given_name(each) for each in skills]
    names, taken, kept = [""] * len(skills), {MANIFEST}, set[str]()
    for place in sorted(range(len(skills)), key=lambda at: (not given[at], given[at].count("/"))):
        own = given[place]
        if nested and "/" in own and own.partition("/")[0] in kept and own.casefold() not in taken:
            name = own
        else:
            name = _free_name(own.rpartition("/")[2], skills[place], taken)
        names[place] = name
        taken.add(name.casefold())
        if name == own:
            kept.add(name)
    return names


def _given_name(skill: Candidate) -> str:
    name = skill.note.get("folder_name")
    return name if skill.folder and isinstance(name, str) and is_inside(name) else ""


def _free_name(own: str, skill: Candidate, taken: set[str]) -> str:
    if own and own.casefold() not in taken:
        return own
    slug = _slug(own) or _slug(skill.text.title) or _slug(skill.id or "") or "skill"
    ends = chain([""], (f"-{number}" for number in count(2)))
    names = (slug[: _MAX_NAME - len(end)].rstrip("-") + end for end in ends)
    return next(name for name in names if name.casefold() not in taken)


def _slug(text: str) -> str:
    """Letters and digits of any script, in lower case. Latin ones lose their accents."""
    bare = re.sub(r"(?<=[A-Za-z])[\u0300-\u036f]+", "", unicodedata.normalize("NFKD", text))
    # The reference validator takes no combining marks, and compares names in NFKC form.
    letters = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", bare).lower())
    letters = "".join(char for char in letters if not unicodedata.category(char).startswith("M"))
    slug = "-".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", letters)))
    return slug.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def _text(name: str, skill: Candidate) -> str:
    text, description = skill.text, description_for(skill.text.when_to_apply)
    ours = {
        "id": skill.id or name,
        **skill.model_dump(include={"level", "family", "key"}),
        "applies": None if skill.applies == "similar" else skill.applies,
        "title": None if text.title == name else text.title,
        "when-to-apply": None if text.when_to_apply == description else text.when_to_apply,
    }
    fields, theirs = _kept(skill.note)
    metadata = {OURS + key: value for key, value in ours.items() if value is not None}
    head = {"name": name, "description": description, **fields}
    return front_matter.joined(head, theirs | metadata, text.principle)


def _kept(note: Json) -> tuple[dict[str, str], dict[str, str]]:
    """The optional fields and the metadata that a skill came with, as far as the format allows them."""
    limits = {"license": MAX_ENTRY_SIZE, "compatibility": _MAX_COMPATIBILITY, "allowed-tools": MAX_ENTRY_SIZE}
    fields = {
        key: text for key in limits if isinstance(text := note.get(key), str) and len(text) <= limits[key]
    }
    metadata = given if isinstance(given := note.get("metadata"), dict) else {}
    plain = (key for key in metadata if re.fullmatch(r"[\w.-]{1,64}", key) and not key.startswith(OURS))
    return fields, {key: text for key in islice(plain, 100) if isinstance(text := metadata[key], str)}
