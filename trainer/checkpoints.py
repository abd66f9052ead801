"""Checkpoints on disk, each tied to a position of the ledger."""

import json
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError

from ledger import Halted, Ledger, LedgerError
from trainer.config import CheckpointConfig

_HEAD_FILE = "ledger-head.txt"
_SIZES_FILE = "sizes.json"
_EMBEDDINGS_FILE = "embeddings.npz"
_OWNER_FILE = "owner.txt"


def write_whole(folder: Path, write: Callable[[Path], None]) -> None:
    """Have `write` fill a folder, which appears complete and durable, or not at all."""
    partial = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(parents=True)
        write(partial)
        for path in [*partial.rglob("*"), partial]:
            _sync(path)
        partial.rename(folder)
        _sync(folder.parent)
    # On a full disk, torch raises RuntimeError and safetensors an error of its own.
    except (OSError, RuntimeError, SafetensorError) as error:
        raise Halted(
            f"Cannot write {folder}: {error}. If the disk is full, free space and give the command again."
        ) from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="surrogateescape") if file.is_file() else ""


def _require_whole(folder: Path) -> None:
    try:
        sizes = json.loads(_read(folder / _SIZES_FILE))
    except ValueError:
        sizes = {_SIZES_FILE: None}
    for name, size in sizes.items():
        if not (file := folder / name).is_file() or file.stat().st_size != size:
            raise LedgerError(
                f"{file} is missing, or is not the size that it was saved with. Put it back, or delete "
                f"{folder} to go on from the checkpoint before it."
            )


class Checkpoints:
    """A folder counts as a checkpoint only once the ledger names it."""

    def __init__(self, ledger: Ledger, config: CheckpointConfig) -> None:
        self._ledger, self._keep = ledger, config.keep
        own = ledger.location.own_folder
        if own and config.folder is None:
            self.folder = own / "checkpoints"
        else:
            file = ledger.location.file
            shared = config.folder or (file.parent if file else Path()) / "checkpoints"
            self.folder = shared.expanduser() / ledger.id
            self._claim()

    @property
    def last_step(self) -> int:
        return max((checkpoint.step for checkpoint in self._ledger.checkpoints()), default=0)

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:05d}"

    def newest(self) -> tuple[int, Path | None]:
        """The step and folder of the newest checkpoint on disk, once it is found whole."""
        recorded = self._ledger.checkpoints()
        present = [checkpoint for checkpoint in recorded if (self.folder / checkpoint.name).is_dir()]
        if recorded and not present:
            raise LedgerError(
                f"The checkpoint {self.folder / recorded[-1].name} is missing, so the run cannot go on. "
                "Put it back, or name its place with checkpoints.folder."
            )
        if self._ledger.step == 0 and any(self.folder.glob("step-*")):
            raise LedgerError(
                f"{self.folder} holds another run's checkpoints. Move them, or choose another --out."
            )
        if not present:
            return 0, None
        step, name, head = present[-1]
        folder = self.folder / name
        if _read(folder / _HEAD_FILE) != head:
            raise LedgerError(f"{folder} is not the checkpoint that this ledger recorded for step {step}.")
        _require_whole(folder)
        return step, folder

    def resume(self) -> Path | None:
        """Take the ledger back to the newest checkpoint, or to the start if none was ever saved."""
        step, folder = self.newest()
        if folder:
            self._ledger.embedder.load(folder / _EMBEDDINGS_FILE)
        self._prune()
        self._ledger.rewind(
            step, "resumed from the last checkpoint" if folder else "started again, with no checkpoint"
        )
        return folder

    def save(self, write_policy: Callable[[Path], None]) -> None:
        """Save the policy of the ledger's last closed step, unless that is done."""
        if self._ledger.step == self.last_step:
            return

        def write(folder: Path) -> None:
            write_policy(folder)
            self._ledger.embedder.save(folder / _EMBEDDINGS_FILE)
            (folder / _HEAD_FILE).write_text(self._ledger.head)
            files = (file for file in sorted(folder.rglob("*")) if file.is_file())
            sizes = {str(file.relative_to(folder)): file.stat().st_size for file in files}
            (folder / _SIZES_FILE).write_text(json.dumps(sizes))

        folder = self.path(self._ledger.step)
        write_whole(folder, write)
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
