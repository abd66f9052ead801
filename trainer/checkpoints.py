"""Checkpoints on disk, each tied to a position of the ledger."""

import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from safetensors import SafetensorError

from ledger import Halted, Ledger, LedgerError
from trainer.config import CheckpointConfig

_HEAD_FILE = "ledger-head.txt"
_EMBEDDINGS_FILE = "embeddings.npz"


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

    @property
    def last_step(self) -> int:
        return max((checkpoint.step for checkpoint in self._ledger.checkpoints()), default=0)

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:05d}"

    def resume(self) -> Path | None:
        """Take the ledger back to the newest checkpoint on disk, or to the start if none was ever saved."""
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
        step, folder = 0, None
        if present:
            step, name, head = present[-1]
            folder = self.folder / name
            if not (folder / _HEAD_FILE).is_file() or (folder / _HEAD_FILE).read_text() != head:
                raise LedgerError(
                    f"{folder} is not the checkpoint that this ledger recorded for step {step}."
                )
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

        folder = self.path(self._ledger.step)
        write_whole(folder, write)
        self._ledger.record_checkpoint(folder.name)
        self._prune()

    def _prune(self) -> None:
        """Delete all but the newest checkpoints, and whatever a killed run left unrecorded."""
        recorded = (self.folder / checkpoint.name for checkpoint in self._ledger.checkpoints())
        kept = [folder for folder in recorded if folder.is_dir()][-self._keep :]
        for folder in self.folder.glob("step-*"):
            if folder not in kept and re.fullmatch(r"step-\d+(\.partial)?", folder.name):
                shutil.rmtree(folder)
