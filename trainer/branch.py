"""`trainer branch`: a new run from another's checkpoint, with its evidence and other settings."""

import shutil
from collections.abc import Sequence
from functools import partial

from ledger import LedgerError, Reader, Run, branch_run, locate, run_exists
from ledger.core.events import RunBranched, RunStarted
from trainer.config import Config
from trainer.config.record import recorded_config, require_unrecorded, start_of
from trainer.config.trust import require_harmless, require_plain_files
from trainer.run import Trained, train
from trainer.runtime.checkpoints import checkpoint_folder, chosen_checkpoint, start_folder, verified
from trainer.runtime.folders import write_whole
from trainer.runtime.ranks import Ranks

_INHERITED = ("policy.model", "policy.frozen_layers", "lora.", "bank")
"""The checkpoint's weights and optimiser fit no others, and a bank is read only before the first step."""


def branch(
    parent: Run, step: int | None, out: Run, assignments: Sequence[str], trusts_run: bool = False
) -> Trained:
    """Train the branch. One that is there already is resumed."""
    if run_exists(out):
        with Reader(out) as reader:
            _require_same_branch(reader, parent, step)
            config = _config(reader, assignments, trusts_run)
        return train(config, out)
    with Reader(parent) as reader:
        config, run = _config(reader, assignments, trusts_run), reader.library().run
        assert run is not None
        _require_inherited(run, start_of(config))
        folder = checkpoint_folder(reader.location, reader.id, config.checkpoints)
        folder = folder if folder.is_dir() else reader.location.checkpoint_folder(reader.id)
        if not (checkpoint := chosen_checkpoint(reader, folder, step)):
            raise LedgerError(
                f"A branch starts from a checkpoint of {parent}. For step 0, use `trainer run`."
            )
    if config.steps <= checkpoint.step:
        raise LedgerError(
            f"The branch would start after step {checkpoint.step}, and steps is {config.steps}. "
            "Give an earlier --step, or a larger --set steps=N."
        )
    own_folder = locate(parent).own_folder
    if own_folder and (file := locate(out).file) and file.is_relative_to(own_folder):
        raise LedgerError(f"{out} lies inside {parent}. Give the branch a place of its own.")
    sources = {checkpoint.name: verified(folder, checkpoint)}
    if built := start_folder(folder, config.policy.model, run.seed):
        sources[built.name.removesuffix(str(run.seed)) + str(config.seed)] = built
    if not trusts_run:
        for source in sources.values():
            require_plain_files(source)

    def copy_policy(run_id: str) -> None:
        """What a killed branch has left is used, and nothing else is touched."""
        target = checkpoint_folder(locate(out), run_id, config.checkpoints)
        if {each.name for each in target.glob("step-*") if each.suffix != ".partial"} - {checkpoint.name}:
            raise LedgerError(
                f"{target} holds another run's checkpoints. Move them, or choose another --out."
            )
        for name, source in sources.items():
            if not (target / name).is_dir():
                write_whole(target / name, Ranks(), partial(shutil.copytree, source, dirs_exist_ok=True))
        verified(target, checkpoint)

    return train(
        config, out, partial(branch_run, parent, checkpoint.step, out, start_of(config), copy_policy)
    )


def _config(reader: Reader, assignments: Sequence[str], trusts_run: bool) -> Config:
    require_unrecorded(reader, assignments)
    config = recorded_config(reader, assignments)
    if not trusts_run:
        require_harmless(config, reader.location, assignments, trains=True)
    return config


def _require_same_branch(reader: Reader, parent: Run, step: int | None) -> None:
    recorded = [event for _, event in reader.events(RunBranched)][-1:]
    with Reader(parent) as source:
        if not any(each.parent == source.id and step in (None, each.step) for each in recorded):
            raise LedgerError(f"{reader.location} is another run already. A branch needs a new place.")


def _require_inherited(old: RunStarted, new: RunStarted) -> None:
    keys = (key for key in old.config | new.config if key.startswith(_INHERITED))
    if changed := [key for key in keys if old.config.get(key) != new.config.get(key)]:
        raise LedgerError(f"A branch cannot change {', '.join(changed)}. That takes a new run, from step 0.")
