"""One rank of the real trainer under FSDP, on made-up episodes, which need no vLLM."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch.distributed.fsdp import FSDPModule
from transformers import Qwen3Config, Qwen3ForCausalLM

from ledger.common.text import counted
from trainer.config import load_config
from trainer.grpo import EpisodeGRPOTrainer
from trainer.models.policy import load_tokenizer, prepare_torch
from trainer.models.sharding import layers_of
from trainer.preflight.check_vllm import BF16_GAP, made_up_group, mean_gap
from trainer.preflight.findings import CheckFinding, judged
from trainer.preflight.isolation import serve
from trainer.preflight.probes.weights import flat, resumed_alike, saved_weights
from trainer.recipes.policy import warm_up
from trainer.runtime.folders import write_whole
from trainer.runtime.ranks import Ranks
from trainer.types import TokenTurn

_STEPS, _SAVED_STEP, _LAYERS = 4, 2, 3
_TURNS = [TokenTurn(list(range(5, 20 + 3 * row)), [6 + row, 20 + row]) for row in range(8)]
_WON = _TURNS[::2]
# The small budget makes several batches for each rank.
_KEYS = (
    "method=grpo",
    f"steps={_STEPS}",
    "grpo.tasks_per_step=1",
    f"grpo.group_size={len(_TURNS)}",
    "grpo.batch_tokens=64",
    "grpo.gradient_checkpointing=true",
    "policy.bf16=true",
)


def probe(folder: Path) -> Iterator[CheckFinding]:
    torch.use_deterministic_algorithms(True, warn_only=True)
    ranks, start, checkpoint = Ranks.join(), folder / "start", folder / "checkpoint"
    config = load_config("demo", _KEYS)
    prepare_torch(config)
    ranks.on_rank_zero(_save_tiny_qwen, start)
    trainer = EpisodeGRPOTrainer(config, str(start), folder, ranks)
    _train(trainer, _SAVED_STEP)
    write_whole(checkpoint, ranks, trainer.save_state_to)
    at_checkpoint = _gathered(trainer.model)
    _train(trainer, _STEPS - _SAVED_STEP)
    policy, reference = trainer.log_probabilities(_WON)
    yield _sharding("fsdp policy", trainer.model, ranks)
    yield _sharding("fsdp reference", trainer.ref_model, ranks)
    drift = mean_gap(reference, _unsharded_log_probabilities(start))
    gain = fmean(policy) - fmean(reference)
    yield judged(
        "fsdp update",
        drift < BF16_GAP < gain,
        f"The rewarded tokens' log-probabilities rose by {gain:.2g}, and the reference's are {drift:.2g} "
        f"from the unsharded model's. Rounding explains {BF16_GAP}.",
    )
    whole = torch.equal(saved_weights(checkpoint), at_checkpoint)
    yield judged(
        "fsdp checkpoint", whole, f"Loaded without FSDP, it {'has' if whole else 'lacks'} the ranks' weights."
    )
    resumed = EpisodeGRPOTrainer(config, str(start), folder, ranks, checkpoint)
    _train(resumed, _STEPS - _SAVED_STEP)
    yield resumed_alike(
        "fsdp resume", saved_weights(start), _gathered(trainer.model), _gathered(resumed.model)
    )


def _save_tiny_qwen(folder: Path) -> None:
    """Like the presets' policy: stored in bf16, with tied embeddings. Its tokenizer is the demo's."""
    warm_up(folder, seed=0, updates=0)
    tokenizer = load_tokenizer(str(folder))
    config = Qwen3Config(
        vocab_size=len(tokenizer),
        hidden_size=128,
        intermediate_size=256,
        num_hidden_layers=_LAYERS,
        num_attention_heads=2,
        num_key_value_heads=1,
        head_dim=64,
        tie_word_embeddings=True,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    torch.manual_seed(0)
    model: Any = Qwen3ForCausalLM(config)
    model.bfloat16().save_pretrained(folder)


def _train(trainer: EpisodeGRPOTrainer, steps: int) -> None:
    for _ in range(steps):
        trainer.update([made_up_group(_TURNS, [float(turn in _WON) for turn in _TURNS])])


def _sharding(part: str, model: Any, ranks: Ranks) -> CheckFinding:
    units = sum(isinstance(layer, FSDPModule) for layer in layers_of(model))
    weights = list(model.parameters())
    share = sum(each.to_local().numel() for each in weights) / sum(each.numel() for each in weights)
    backend = torch.distributed.get_backend_config()
    return judged(
        part,
        units == _LAYERS and share < 1.1 / ranks.count,
        f"{units} of {_LAYERS} layers are sharded singly, over {counted(ranks.count, 'rank')} ({backend}). "
        f"A rank holds {share:.0%} of the weights, in {str(weights[0].dtype).removeprefix('torch.')}.",
    )


def _gathered(model: Any) -> torch.Tensor:
    """In the way that TRL gathers weights for vLLM."""
    return flat({name: weight.full_tensor() for name, weight in model.named_parameters()})


@torch.no_grad()
def _unsharded_log_probabilities(folder: Path) -> list[float]:
    model = Qwen3ForCausalLM.from_pretrained(folder, dtype=torch.float32)
    found: list[float] = []
    for turn in _WON:
        logits = model(torch.tensor([turn.prompt + turn.reply])).logits[0, len(turn.prompt) - 1 : -1]
        found += logits.log_softmax(-1)[range(len(turn.reply)), turn.reply].tolist()
    return found


if __name__ == "__main__":
    serve("fsdp", probe)
    torch.distributed.destroy_process_group()
