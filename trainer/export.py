"""`trainer export`: a run's policy as a folder that needs nothing of ours to load."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from ledger import LedgerError, Reader, Run
from ledger.common.files import replacing
from ledger.common.validation import expanded
from trainer.config import Config
from trainer.config.record import recorded_config
from trainer.runtime.checkpoints import checkpoint_folder, chosen_checkpoint, start_folder, verified
from trainer.runtime.folders import guarded
from trainer.runtime.installation import packages_for

DTYPES = ("float32", "bfloat16", "float16")
_ORIGIN_FILE = "skill-ledger.json"


@dataclass(frozen=True)
class ExportedPolicy:
    """`head` is the ledger's, when the checkpoint was saved."""

    folder: str
    run: str
    step: int
    head: str
    starting_model: str
    adapter_merged: bool
    dtype: str


def export(run: Run, step: int | None, out: Path, dtype: str, assignments: Sequence[str]) -> ExportedPolicy:
    out = expanded(out)
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise LedgerError(f"{out} is there already. Give --out a new or empty folder.")
    with Reader(run) as reader:
        config, run_id = recorded_config(reader, assignments, plays=False), reader.id
        folder = checkpoint_folder(reader.location, run_id, config.checkpoints)
        if not (checkpoint := chosen_checkpoint(reader, folder, step)):
            raise LedgerError(f"At step 0, the policy of {run} is {config.policy.model}, as it was given.")
    weights = verified(folder, checkpoint)
    built = start_folder(folder, config.policy.model, config.seed)
    if config.lora and built and not built.is_dir():  # to build it again would run code that a ledger names
        raise LedgerError(f"The adapter was trained on {built}, which is missing. Put it back.")
    start = str(built or config.policy.model)
    packages_for(config, samples=False)
    exported = ExportedPolicy(
        str(out), run_id, checkpoint.step, checkpoint.head, config.policy.model, bool(config.lora), dtype
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    with replacing(out.resolve()) as draft:
        guarded(out, partial(_write, config, start, weights, dtype), draft)
        origin = {name: value for name, value in asdict(exported).items() if name != "folder"}
        (draft / _ORIGIN_FILE).write_text(json.dumps(origin, indent=2) + "\n")
    return exported


def _write(config: Config, start: str, weights: Path, dtype: str, draft: Path) -> None:
    import torch

    from trainer.models.policy import load_model, load_tokenizer, merged, prepare_torch, stop_tokens

    prepare_torch(config)
    source = start if config.lora else str(weights)
    model = merged(source, weights) if config.lora else load_model(source, "float32")
    tokenizer = load_tokenizer(source)
    model.config.use_cache = True  # training switches it off
    model.generation_config.eos_token_id = sorted(stop_tokens(model, tokenizer))
    model.to(getattr(torch, dtype)).save_pretrained(draft)
    tokenizer.save_pretrained(draft)


def describe(exported: ExportedPolicy) -> str:
    merging = ", with its adapter merged" * exported.adapter_merged
    return f"Wrote the policy of step {exported.step} to {exported.folder}, in {exported.dtype}{merging}."
