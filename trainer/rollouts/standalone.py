"""A policy that is loaded only to play, with no trainer around it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import torch
from transformers import PreTrainedTokenizerBase

from trainer.config import Config
from trainer.engines.cached import engine_for
from trainer.engines.types import Engine
from trainer.engines.vllm import standalone_engine
from trainer.models.policy import load_model, load_tokenizer, stop_tokens, uses_bf16, with_adapter
from trainer.rollouts.players import PolicyPlayer


@contextmanager
def policy_player(
    config: Config, start: str, checkpoint: Path | None, temperature: float
) -> Iterator[PolicyPlayer]:
    """The policy of a checkpoint, or with none the starting one. Under LoRA a checkpoint is an adapter."""
    adapter = str(checkpoint) if checkpoint and config.lora else None
    model = str(checkpoint) if checkpoint and not config.lora else start
    tokenizer = load_tokenizer(model)
    engine = (
        standalone_engine(model, adapter, config)
        if config.vllm
        else _transformers_engine(model, adapter, tokenizer, config)
    )
    with closing(engine):
        yield PolicyPlayer(engine, tokenizer, config.policy, temperature)


def _transformers_engine(
    name: str, adapter: str | None, tokenizer: PreTrainedTokenizerBase, config: Config
) -> Engine:
    model = load_model(name, torch.bfloat16 if uses_bf16(config) else torch.float32)
    ends = stop_tokens(model, tokenizer)
    if adapter:
        model = with_adapter(model, adapter)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    return engine_for(model, ends, config.policy)
