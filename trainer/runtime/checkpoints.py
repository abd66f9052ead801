"""Checkpoints on disk, each tied to a position of the ledger."""

import json
import re
import shutil
import sys
from pathlib import Path

from ledger import EMBEDDINGS_FILE, Checkpoint, Ledger, LedgerError, Location, Reader
from ledger.common.validation import expanded
from ledger.core.events import CheckpointSaved
from trainer.config import CheckpointConfig
from trainer.config.trust import IMPORT_PATH
from trainer.runtime.loading import loading_checkpoint

_HEAD_FILE = "ledger-head.txt"
_SIZES_FILE = "sizes.json"
_OWNER_FILE = "owner.txt"


def checkpoint_folder(location: Location, run_id: str, config: CheckpointConfig) -> Path:
    return expanded(config.folder) / run_id if config.folder else location.checkpoint_folder(run_id)


def start_folder(folder: Path, model: str, seed: int) -> Path | None:
    """Where a `policy.model` of the form "module:callable" is built."""
    return folder / f"start-{model.replace(':', '.')}-{seed}" if IMPORT_PATH.fullmatch(model) else None


def chosen_checkpoint(reader: Reader, folder: Path, step: int | None) -> Checkpoint | None:
    """That of `step`, or else the newest. Step 0 has none."""
    saved = {at: Checkpoint(at, each.name, each.head) for at, each in reader.events(CheckpointSaved)}
    step = max(saved, default=0) if step is None else step
    kept = [at for at, each in saved.items() if (folder / each.name).is_dir()]
    if step and step not in saved:
        raise LedgerError(f"{reader.location} saved no policy at step {step}. {_listed(kept)}")
    if step and step < max(kept, default=0) and step not in kept:
        raise LedgerError(
            f"The checkpoint of step {step} is missing: a run keeps only its last checkpoints.keep. "
            + _listed(kept)
        )
    return saved.get(step)


def _listed(steps: list[int]) -> str:
    return f"It has: {', '.join(map(str, [0, *steps]))}."


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="surrogateescape") if file.is_file() else ""


def verified(parent: Path, checkpoint: Checkpoint) -> Path:
    """The checkpoint's folder, once it is found to be the recorded one, and whole."""
    if not re.fullmatch(r"step-\d+", checkpoint.name):  # another could lead out of the run
        raise LedgerError(f"{checkpoint.name[:200]!r} is not a name that trainer gives to a checkpoint.")
    folder = parent / checkpoint.name
    if not folder.is_dir():
        raise LedgerError(
            f"The checkpoint {folder} is missing. Put it back, or name its place with checkpoints.folder."
        )
    if _read(folder / _HEAD_FILE) != checkpoint.head:
        raise LedgerError(
            f"{folder} is not the checkpoint that this ledger recorded for step {checkpoint.step}."
        )
    try:
        sizes = dict(json.loads(_read(folder / _SIZES_FILE)))
    except (ValueError, TypeError):
        sizes = {_SIZES_FILE: None}
    for name, size in sizes.items():
        if not (file := folder / name).is_file() or file.stat().st_size != size:
            raise LedgerError(
                f"{file} is missing, or is not the size that it was saved with. Put it back, or delete "
                f"{folder} to go on from the checkpoint before it."
            )
    return folder


def _resumption(step: int, closed: int, has_set_aside: bool) -> str:
    start = f"Going on from the checkpoint of step {step}." if step else "Starting again, with no checkpoint."
    if not has_set_aside:
        return f"{start} No step has to be done again." if step else ""
    if closed == step:
        return f"{start} Step {step + 1} was cut short, and is set aside."
    steps = f"Step {closed} is" if closed == step + 1 else f"Steps {step + 1} to {closed} are"
    return f"{start} {steps} set aside, to be done again."


class Checkpoints:
    """A folder counts as a checkpoint only once the ledger names it."""

    def __init__(self, ledger: Ledger, config: CheckpointConfig) -> None:
        self._ledger, self._keep = ledger, config.keep
        self.folder = checkpoint_folder(ledger.location, ledger.id, config)
        if self.folder.name == ledger.id:
            self._claim()

    def newest(self) -> tuple[int, Path | None]:
        """The step and folder of the newest checkpoint on disk, once it is found whole."""
        recorded = self._ledger.checkpoints()
        present = [checkpoint for checkpoint in recorded if (self.folder / checkpoint.name).is_dir()]
        if self._ledger.step == 0 and any(self.folder.glob("step-*")):
            raise LedgerError(
                f"{self.folder} holds another run's checkpoints. Move them, or choose another --out."
            )
        if not recorded:
            return 0, None
        newest = (present or recorded)[-1]
        return newest.step, verified(self.folder, newest)

    def resume(self) -> Path | None:
        """Take the ledger back to the newest checkpoint, or to the start if none was ever saved."""
        step, folder = self.newest()
        if folder:
            with loading_checkpoint(folder):
                self._ledger.embedder.load(folder / EMBEDDINGS_FILE)
        self._prune()
        closed, head = self._ledger.step, self._ledger.head
        self._ledger.rewind(
            step, "resumed from the last checkpoint" if folder else "started again, with no checkpoint"
        )
        if news := _resumption(step, closed, self._ledger.head != head):
            print(news, file=sys.stderr)
        return folder

    def unsaved(self) -> Path | None:
        """Where the policy of the last closed step is to go, unless it is saved."""
        step, saved = self._ledger.step, [checkpoint.step for checkpoint in self._ledger.checkpoints()]
        return None if step == max(saved, default=0) else self.folder / f"step-{step:05d}"

    def complete(self, folder: Path) -> None:
        """Add to a saved policy what ties it to the ledger."""
        self._ledger.embedder.save(folder / EMBEDDINGS_FILE)
        (folder / _HEAD_FILE).write_text(self._ledger.head)
        files = (file for file in sorted(folder.rglob("*")) if file.is_file())
        sizes = {str(file.relative_to(folder)): file.stat().st_size for file in files}
        (folder / _SIZES_FILE).write_text(json.dumps(sizes))

    def record(self, folder: Path) -> None:
        self._ledger.record_checkpoint(folder.name)
        self._prune()

    def _claim(self) -> None:
        """A copy of a ledger has the same id, and would prune the original's checkpoints."""
        location, file = self._ledger.location, self.folder / _OWNER_FILE
        place, owner = str(self.folder.resolve()), f"{location.file or location}"
        claimed_place, _, claimant = _read(file).partition("\n")
        if claimed_place == place and claimant != owner:
            raise LedgerError(
                f"{self.folder} belongs to the ledger at {claimant}. If it was moved, delete {file}. "
                "If it was copied, copy the checkpoints too, and name their place with checkpoints.folder."
            )
        if claimed_place != place:
            self.folder.mkdir(parents=True, exist_ok=True)
            file.write_text(f"{place}\n{owner}", encoding="utf-8", errors="surrogateescape")

    def _prune(self) -> None:
        """Delete all but the newest checkpoints, and whatever a killed run left unrecorded."""
        recorded = (self.folder / checkpoint.name for checkpoint in self._ledger.checkpoints())
        kept = [folder for folder in recorded if folder.is_dir()][-self._keep :]
        for folder in self.folder.glob("step-*"):
            if folder not in kept and re.fullmatch(r"step-\d+(\.partial)?", folder.name):
                shutil.rmtree(folder)
