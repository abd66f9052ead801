"""The policy's model: where it starts from, its precision, and which of its weights are trained."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

from ledger import LedgerError
from trainer.config import Config, LoraConfig
from trainer.models.prompts import end_of_turn
from trainer.models.sharding import layers_of
from trainer.runtime.checkpoints import start_folder
from trainer.runtime.folders import write_whole
from trainer.runtime.loading import imported, loading_checkpoint, loading_model
from trainer.runtime.ranks import Ranks


def prepare_torch(config: Config) -> None:
    torch.set_num_threads(config.threads or torch.get_num_threads())
    transformers.logging.disable_progress_bar()


def starting_model(config: Config, folder: Path) -> str:
    """A name on the hub or a folder, as given. A "module:callable" builds its model in `folder`, once."""
    model = config.policy.model
    if not (built := start_folder(folder, model, config.seed)):
        return model
    if not built.is_dir():
        build = imported("policy", model)
        print("Building the starting policy.", file=sys.stderr)
        write_whole(built, Ranks(), lambda partial: build(partial, config.seed))
    return str(built)


def load_tokenizer(model: str) -> PreTrainedTokenizerBase:
    with loading_model("policy.model", model):
        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(model, trust_remote_code=False)
    if not tokenizer.chat_template:
        raise LedgerError(f"policy.model {model!r} has no chat template. Choose an instruction-tuned model.")
    return tokenizer


def load_model(model: str, dtype: torch.dtype | str) -> Any:
    with loading_model("policy.model", model):
        return AutoModelForCausalLM.from_pretrained(model, dtype=dtype, trust_remote_code=False)


def with_adapter(model: Any, adapter: Path | str) -> Any:
    with loading_checkpoint(adapter):
        return peft.PeftModel.from_pretrained(model, adapter)


def merged(start: str, adapter: Path) -> Any:
    """In single precision, as bf16 would round the adapter's small changes away."""
    return with_adapter(load_model(start, "float32"), adapter).merge_and_unload()


def stop_tokens(model: Any, tokenizer: PreTrainedTokenizerBase) -> set[int]:
    declared = model.generation_config.eos_token_id
    ends = {
        tokenizer.eos_token_id,
        end_of_turn(tokenizer),
        *(declared if isinstance(declared, list) else [declared]),
    }
    return {token for token in ends if token is not None}


def has_bf16() -> bool:
    """In hardware: where it is emulated, it is several times slower than single precision."""
    if torch.cuda.is_available():
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return any(features.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


def uses_bf16(config: Config) -> bool:
    return config.policy.bf16 and has_bf16()


def training_dtype(config: Config) -> torch.dtype:
    """Weights that are trained stay in single precision: bf16 would round small updates away."""
    return torch.bfloat16 if uses_bf16(config) and config.lora else torch.float32


def lora_settings(config: LoraConfig | None) -> peft.LoraConfig | None:
    if config is None:
        return None
    return peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=config.rank,
        lora_alpha=config.alpha,
        target_modules=config.modules or "all-linear",
    )


def freeze(model: Any, count: int) -> None:
    """The first `count` layers and the embeddings, so that the backward pass stops short of them."""
    if not count:
        return
    layers = layers_of(model)
    if count >= len(layers):
        raise LedgerError(f"policy.frozen_layers is {count}, and the policy has only {len(layers)} layers.")
    for part in [model.get_input_embeddings(), *layers[:count]]:
        part.requires_grad_(False)


@contextmanager
def setting_up(config: Config) -> Iterator[None]:
    """Around the making of a TRL trainer."""
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        raise LedgerError(f"Cannot set up the policy {config.policy.model!r}: {error}") from None
