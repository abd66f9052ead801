"""Our update beside stock GRPOTrainer's, on the same made-up turns as single rows."""

import argparse
import json
import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from transformers import LlamaConfig, LlamaForCausalLM, PrinterCallback
from trl.trainer.grpo_trainer import GRPOTrainer

from benchmarks.timing import parsed
from ledger import Episode
from trainer.config import Config, load_config
from trainer.grpo import EpisodeGRPOTrainer, trl_arguments
from trainer.models.policy import load_tokenizer, prepare_torch
from trainer.recipes.policy import warm_up
from trainer.runtime.ranks import Ranks
from trainer.types import Group, Observation, Opening, Rollout, TokenTurn, Trajectory

GROUPS, GROUP_SIZE, TURNS = 2, 8, 8
PROMPT_TOKENS, REPLY_TOKENS = (250, 900), (20, 120)


def made_up_groups(vocabulary: int, ragged: bool) -> list[Group]:
    rng = random.Random(0)

    def tokens(bounds: tuple[int, int]) -> list[int]:
        return rng.choices(range(5, vocabulary), k=rng.randint(*bounds) if ragged else sum(bounds) // 2)

    def rollout() -> Rollout:
        turns = [TokenTurn(tokens(PROMPT_TOKENS), tokens(REPLY_TOKENS)) for _ in range(TURNS)]
        nothing = Trajectory(Opening("", "", Observation("")), ())
        return Rollout(Episode("", 1, "", "", None, None), nothing, turns, rng.random())

    return [[rollout() for _ in range(GROUP_SIZE)] for _ in range(GROUPS)]


def ours(config: Config, folder: Path, groups: Sequence[Group]) -> Callable[[], object]:
    return partial(EpisodeGRPOTrainer(config, config.policy.model, folder, Ranks()).update, groups)


def stock(config: Config, folder: Path, groups: Sequence[Group]) -> Callable[[], object]:
    """It gets the largest batch of rows that keeps to the same budget of tokens."""
    turns = [turn for group in groups for rollout in group for turn in rollout.turns]
    width = max(len(turn.prompt) for turn in turns) + max(len(turn.reply) for turn in turns)
    rows = max(size for size in range(1, config.grpo.batch_tokens // width + 1) if len(turns) % size == 0)
    passes = len(turns) // rows
    arguments = replace(
        trl_arguments(config, folder),
        per_device_train_batch_size=rows,
        generation_batch_size=None,
        gradient_accumulation_steps=passes,
        steps_per_generation=passes,
    )
    given = {"prompt_ids": [turn.prompt for turn in turns], "completion_ids": [turn.reply for turn in turns]}
    trainer = GRPOTrainer(
        config.policy.model,
        reward_funcs=_made_up_rewards,
        args=arguments,
        train_dataset=Dataset.from_dict({"prompt": [""] * len(turns)}),
        rollout_func=lambda *_: {**given, "logprobs": None},
    )
    trainer.remove_callback(PrinterCallback)
    return trainer.train


def _made_up_rewards(prompts: Sequence[str], **_: Any) -> list[float | None]:
    return [number % 3 for number in range(len(prompts))]


def seconds(update: Callable[[], object]) -> float:
    began = time.perf_counter()
    update()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parsed(parser, rounds=1).rounds
    os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"
    figures = {}
    with TemporaryDirectory() as name:
        folder = Path(name)
        keys = [
            f"policy.model={folder}",
            "steps=1",
            f"grpo.tasks_per_step={GROUPS}",
            "policy.max_reply_tokens=512",
        ]
        config = load_config("demo", keys)
        prepare_torch(config)
        warm_up(folder, seed=0, updates=1)  # for its tokenizer
        tokenizer = load_tokenizer(name)
        torch.manual_seed(0)
        shape = {
            "hidden_size": 256,
            "intermediate_size": 768,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
        }
        LlamaForCausalLM(LlamaConfig.from_dict({**shape, "vocab_size": 4096})).save_pretrained(folder)
        for prefix, ragged in [("", True), ("equal_lengths_", False)]:
            groups = made_up_groups(len(tokenizer), ragged)
            tokens = sum(
                len(turn.prompt + turn.reply) for group in groups for each in group for turn in each.turns
            )
            times = [
                [seconds(make(config, folder / "out", groups)) for make in (ours, stock)]
                for _ in range(rounds)
            ]
            figures[f"{prefix}update_ratio"] = statistics.median(theirs / mine for mine, theirs in times)
            figures[f"{prefix}tokens_per_second"] = tokens / statistics.median(mine for mine, _ in times)
    print(json.dumps({key: round(value, 4) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
