"""`trainer check-vllm`: vLLM is held to the policy before and after updates on made-up episodes."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import cast

from transformers import PreTrainedTokenizerBase

from ledger import Episode
from ledger.common.text import counted
from trainer.config import Config
from trainer.engines.types import Prompt
from trainer.engines.vllm import VllmEngine
from trainer.grpo import EpisodeGRPOTrainer
from trainer.models.policy import prepare_torch, starting_model
from trainer.models.prompts import encode_message
from trainer.preflight.findings import CheckFinding, judged
from trainer.runtime.ranks import Ranks
from trainer.types import Group, Opening, Rollout, TokenTurn, Trajectory

_EPISODES = 8
# Not 1, at which raw log-probabilities would pass for the sampling ones, nor less, at which a policy that is
# sure of itself gives one reply whatever the seed.
_TEMPERATURE = 2.0
BF16_GAP = 0.05  # the mean gap between log-probabilities that bf16 may explain
_MARGIN = 10  # the policy is updated until it has moved this many times as far as rounding explains
_MAX_UPDATES = 16
_BLOCK = 128  # vLLM caches whole blocks only: of 16 tokens on CUDA, and of this many on a CPU


def check_vllm(config: Config) -> list[CheckFinding]:
    """The learning rate is large, so that stale weights are far from fresh ones."""
    grpo = {"tasks_per_step": 1, "group_size": _EPISODES, "passes": 1, "kl_weight": 0.01}
    grpo["learning_rate"] = 1e-3 if config.lora else 1e-4
    policy = {"temperature": _TEMPERATURE, "max_reply_tokens": min(config.policy.max_reply_tokens, 32)}
    changes = {"grpo": config.grpo.model_copy(update=grpo), "policy": config.policy.model_copy(update=policy)}
    config = config.model_copy(update={**changes, "steps": _MAX_UPDATES, "report_to": []})
    prepare_torch(config)
    with TemporaryDirectory() as name:
        model = starting_model(config, Path(name))
        with closing(EpisodeGRPOTrainer(config, model, Path(name), Ranks())) as trainer:
            return list(
                _findings(trainer, _long_prompt(trainer.tokenizer)[-config.policy.max_prompt_tokens :])
            )


def _long_prompt(tokenizer: PreTrainedTokenizerBase) -> list[int]:
    tools, tokens = "", list[int]()
    while len(tokens) <= _BLOCK:
        tools += "anvil, brush, chisel, drill, " * 12
        tokens = encode_message(tokenizer, f"Here is a list: {tools}and so on. Invent a story about it.")
    return tokens


def mean_gap(these: Sequence[float], those: Sequence[float]) -> float:
    return fmean(abs(this - that) for this, that in zip(these, those, strict=True))


def _findings(trainer: EpisodeGRPOTrainer, prompt: list[int]) -> Iterator[CheckFinding]:
    def sample(*seeds: int) -> list[TokenTurn]:
        return trainer.engine().sample([Prompt(prompt, seed) for seed in seeds], _TEMPERATURE)

    engine = cast(VllmEngine, trainer.engine())
    sample(0)
    hits = engine.cache_hits()
    turns = sample(*range(_EPISODES))
    shared = engine.cache_hits() - hits
    yield judged(
        "prefix cache",
        shared > 0,
        f"{shared:,} of a group's {_EPISODES * len(prompt):,} prompt tokens were cached.",
    )

    same, replies = sample(0)[0].reply == sample(0)[0].reply, len({tuple(turn.reply) for turn in turns})
    detail = f"One seed gives {'one reply' if same else 'two replies'}; {_EPISODES} seeds give {replies}."
    yield judged("seeds", same and replies > 1, detail)

    gap, _ = _gaps(trainer, turns)
    detail = f"They are {gap:.2g} from the policy's on average; the limit is {BF16_GAP}."
    yield judged("log-probabilities", gap < BF16_GAP, detail)

    updates = counted(_update_until_moved(trainer, turns, _MARGIN * min(BF16_GAP, gap)), "update")
    fresh, stale = _gaps(trainer, sample(*range(_EPISODES)))
    detail = f"After {updates} they are {fresh:.2g} from the new policy's, {stale:.2g} from the old one's."
    yield judged("weights", fresh < stale / 4, detail)


def _update_until_moved(trainer: EpisodeGRPOTrainer, turns: Sequence[TokenTurn], distance: float) -> int:
    # The less likely replies win, as a policy that is sure of itself can barely move the other way.
    ranked = sorted(turns, key=lambda turn: sum(turn.logprobs or []))
    for updates in range(1, _MAX_UPDATES + 1):
        trainer.update([made_up_group(ranked, range(0, -len(ranked), -1))])
        if mean_gap(*trainer.log_probabilities(turns)) >= distance:
            return updates
    return _MAX_UPDATES


def _gaps(trainer: EpisodeGRPOTrainer, turns: Sequence[TokenTurn]) -> tuple[float, float]:
    """From vLLM's log-probabilities to the policy's, and to the starting policy's."""
    sampled = [each for turn in turns for each in turn.logprobs or []]
    now, at_first = trainer.log_probabilities(turns)
    return mean_gap(sampled, now), mean_gap(sampled, at_first)


def made_up_group(turns: Sequence[TokenTurn], rewards: Iterable[float]) -> Group:
    """Episodes of one turn each, which no environment has seen."""
    episode, nothing = Episode("check", 1, "check", "", None, None), Trajectory(Opening("", ""), ())
    return [Rollout(episode, nothing, [turn], reward) for turn, reward in zip(turns, rewards, strict=True)]
