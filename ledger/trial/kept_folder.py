"""The folder to which `--keep` writes the set to keep."""

import os
from collections.abc import Collection, Iterable
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from ledger.banks.skill_folders import write_skills
from ledger.common.files import replacing
from ledger.errors import LedgerError
from ledger.trial.skills import TrialSkills


def require_replaceable(folder: Path, skills: TrialSkills, inputs: Iterable[Path | None] = ()) -> None:
    """The set to keep may take the place of an earlier one, and of nothing else."""
    for each in filter(None, inputs):
        if each.resolve().is_relative_to(folder.resolve()) or folder.resolve().is_relative_to(each.resolve()):
            raise LedgerError(f"--keep: {folder} and {each} overlap. Name a new folder elsewhere.")
    parent = next((each for each in folder.resolve().parents if each.exists()), folder)
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise LedgerError(f"--keep: {parent} is no folder that you can write to.")
    if not os.path.lexists(folder) or (folder.is_dir() and not any(folder.iterdir())):
        return
    with TemporaryDirectory() as scratch:
        write_skills([*skills.tested.values()], Path(scratch))
        if not folder.is_dir() or not _files(folder).items() <= _files(Path(scratch)).items():
            raise LedgerError(
                f"--keep: {folder} holds other files than this trial's skills. Name a new folder."
            )


def write_kept(skills: TrialSkills, names: Collection[str], folder: Path) -> None:
    require_replaceable(folder, skills)
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder.parent) as earlier, replacing(folder) as draft:
        draft.mkdir()
        write_skills([each for name, each in skills.tested.items() if name in names], draft)
        if folder.exists():
            folder.rename(Path(earlier) / "kept")


def _files(folder: Path) -> dict[Path, bytes]:
    files = (each for each in folder.rglob("*") if each.is_file())
    return {each.relative_to(folder): sha256(each.read_bytes()).digest() for each in files}
