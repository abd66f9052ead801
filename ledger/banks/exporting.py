"""The library after a step, as a bank."""

import errno
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from ledger.banks import json_banks
from ledger.banks.entries import ExportedSkill, Json
from ledger.banks.skill_folders import write_export
from ledger.common.files import replacing
from ledger.common.validation import expanded
from ledger.core.candidates import Candidate
from ledger.errors import Halted, LedgerError, suggestion
from ledger.state.history import History
from ledger.state.library import Library, Skill
from ledger.state.verdicts import judged_library
from ledger.storage.location import Run
from ledger.storage.store import Store
from ledger.writing.lineage import FOLDER_FORMAT
from ledger.writing.stored_skills import members

_AS_JSON: dict[str, Callable[[Sequence[ExportedSkill], Json], str]] = {
    "skillrl": json_banks.skillrl_text,
    "d2skill": json_banks.d2skill_text,
    "json": json_banks.own_text,
}
FORMATS = (FOLDER_FORMAT, *_AS_JSON)


@dataclass(frozen=True)
class Export:
    """`left_out` says why, for each member of the library that was not written.

    The skills in `without_files` have files beside their SKILL.md, which a JSON bank cannot hold.
    """

    out: str
    format: str
    run: str
    step: int
    head: str
    skills: list[str]
    left_out: dict[str, str]
    without_files: list[str]


def export_bank(
    run: Run, out: str | os.PathLike[str], format: str, *, step: int | None = None, everything: bool = False
) -> Export:
    """Write the library as it stood after `step`, by default the last. Nothing is overwritten.

    Skills that harm or are benched are written only with `everything`.
    """
    if format not in FORMATS:
        raise LedgerError(f"The formats are {', '.join(FORMATS)}.{suggestion(format, FORMATS)}")
    with Store(run) as store:
        history = History(store)
        library, present = judged_library(history, step), history.library()
        stored = members(history, library, with_files=True)
        name, head = history.id, history.head.hash
    left_out = {}
    for skill in library.members.values():
        if why := _why_left_out(skill, present, everything) if skill.id in stored else "erased":
            left_out[skill.id] = why
    kept = [skill for skill in library.members if skill not in left_out]
    skills = [ExportedSkill(stored[skill], _evidence(library, library.members[skill])) for skill in kept]
    stamp: Json = {"run": name, "step": library.step, "head": head}
    with _draft(expanded(out), is_file=format in _AS_JSON) as draft:
        if format in _AS_JSON:
            draft.write_bytes(_AS_JSON[format](skills, stamp).encode())
        else:
            write_export(skills, stamp, left_out, draft)
    bare = [skill for skill in kept if format in _AS_JSON and _has_other_files(stored[skill])]
    return Export(str(out), format, name, library.step, head, kept, left_out, bare)


def _has_other_files(skill: Candidate) -> bool:
    return skill.folder is not None and len(skill.folder.files) > 1


def _why_left_out(skill: Skill, present: Library, everything: bool) -> str | None:
    """Whatever the step, an operator's word is as it stands now: an agent will load the export."""
    now = present.admitted(skill.id)
    if skill.id in present.quarantined:
        return "quarantined"
    if now and now.pending:
        return "not approved"
    if skill.against:
        return f"on trial against {skill.against}"
    if everything:
        return None
    return "harmful" if skill.verdict.finding == "harms" else "benched" if skill.benched else None


def _evidence(library: Library, skill: Skill) -> Json:
    rules, verdict = library.rules, skill.verdict
    return {
        "status": library.status(skill, rules),
        "verdict": verdict.finding,
        "interval": [*verdict.interval],
        "effect": verdict.effect,
        "span": {"first_step": verdict.first_step, "last_step": verdict.last_step, "policy": verdict.policy},
        "admitted": skill.admitted,
        "replaces": skill.replaces,
        "evidence": skill.statistics.evidence,
        "exposure": skill.statistics.exposure,
        **asdict(rules.scoring.estimate(skill.statistics, skill.level)),
    }


@contextmanager
def _draft(out: Path, is_file: bool) -> Iterator[Path]:
    target = Path(os.path.realpath(out))
    try:
        if target.exists() and not _is_empty(target, is_file):
            raise LedgerError(f"{out} exists. Delete it, or name a new {'file' if is_file else 'folder'}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as draft:
            yield draft
    except OSError as error:
        kind = Halted if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else LedgerError
        raise kind(f"Cannot write {out}: {str(error.strerror).lower()}.") from None


def _is_empty(target: Path, is_file: bool) -> bool:
    if is_file:
        return target.is_file() and not target.stat().st_size
    return target.is_dir() and not any(target.iterdir())
