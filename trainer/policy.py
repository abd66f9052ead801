"""Finding the policy's starting model."""

import re
import sys
from pathlib import Path

from transformers import AutoTokenizer, PreTrainedTokenizerBase

from ledger import LedgerError
from trainer.checkpoints import write_whole
from trainer.loading import resolve


def starting_model(model: str, seed: int, folder: Path) -> str:
    """A name on the hub or a folder, as given. A "module:callable" builds its model in `folder`, once."""
    if not re.fullmatch(r"[\w.]+:[\w.]+", model):
        return model
    built = folder / f"start-{model.replace(':', '.')}-{seed}"
    if not built.is_dir():
        build = resolve("policy", model)
        print("Building the starting policy.", file=sys.stderr)
        write_whole(built, lambda partial: build(partial, seed))
    return str(built)


def load_tokenizer(model: str) -> PreTrainedTokenizerBase:
    try:
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(model)
    except (OSError, ValueError) as error:
        raise LedgerError(f"Cannot load policy.model {model!r}: {str(error).splitlines()[0]}") from None
    if not tokenizer.chat_template:
        raise LedgerError(f"policy.model {model!r} has no chat template. Choose an instruction-tuned model.")
    return tokenizer
