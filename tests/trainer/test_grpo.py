"""The trainer's gradient against Eq. 3, written out with no padding, batching or TRL."""

import copy
import random
from types import SimpleNamespace

import pytest
import torch
from peft import get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from trainer.config import load_config
from trainer.grpo import EpisodeGRPOTrainer
from trainer.objective import WeightedTurn, advantages, batches
from trainer.types import Rollout, Turn

KL_WEIGHT, CLIP, TEMPERATURE = 0.3, 0.2, 0.8


def log_probabilities(model, prompt, reply):
    logits = model(input_ids=torch.tensor([prompt + reply])).logits[0, len(prompt) - 1 : -1]
    return torch.log_softmax(logits / TEMPERATURE, dim=-1).gather(1, torch.tensor(reply)[:, None])[:, 0]


def equation_3(policy, behaviour, reference, groups, kl_weight):
    """The objective, and how many tokens were clipped."""
    per_episode, clipped = [], 0
    for group in groups:
        rewards = torch.tensor([rollout.reward for rollout in group])
        for rollout, advantage in zip(
            group, (rewards - rewards.mean()) / (rewards.std() + 1e-4), strict=True
        ):
            terms = []
            for turn in rollout.turns:
                new = log_probabilities(policy, turn.prompt, turn.reply)
                with torch.no_grad():
                    old, ref = (
                        log_probabilities(each, turn.prompt, turn.reply) for each in (behaviour, reference)
                    )
                ratio = torch.exp(new - old)
                gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
                clipped += int((gain < ratio * advantage).sum())
                if turn.logprobs:
                    gain = gain * torch.exp(old - torch.tensor(turn.logprobs)).clamp(max=3)
                terms.append(gain - kl_weight * (torch.exp(ref - new) - (ref - new) - 1))
            per_episode.append(torch.cat(terms).mean())
    return torch.stack(per_episode).mean(), clipped


class Auditor(TrainerCallback):
    """Plays ragged episodes, and compares each gradient with the hand-written one."""

    def __init__(self, reference):
        self.reference, self.rng = reference, random.Random(0)
        self.errors, self.errors_without_kl, self.clipped = [], [], 0

    def experience(self, step, generate):
        def episode():
            lengths = [self.rng.randint(2, 14) for _ in range(self.rng.randint(1, 5))]
            turns = generate([self.rng.choices(range(5, 40), k=length) for length in lengths])
            kept = [self.rng.randint(1, len(turn.reply)) for turn in turns]
            cut = [
                Turn(t.prompt, t.reply[:n], t.logprobs and t.logprobs[:n])
                for t, n in zip(turns, kept, strict=True)
            ]
            return Rollout(None, None, cut, reward=self.rng.random())

        self.behaviour = copy.deepcopy(self.twin)
        self.groups = [[episode() for _ in range(3)] for _ in range(2)]
        return self.groups

    def on_step_begin(self, args, state, control, model, **_):
        self.twin.load_state_dict(model.state_dict())

    def on_pre_optimizer_step(self, args, state, control, model, **_):
        actual = torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
        for kl_weight, errors in [(0, self.errors_without_kl), (KL_WEIGHT, self.errors)]:
            objective, clipped = equation_3(self.twin, self.behaviour, self.reference, self.groups, kl_weight)
            trained = [each for each in self.twin.parameters() if each.requires_grad]
            expected = torch.cat([each.flatten() for each in torch.autograd.grad(-objective, trained)])
            errors.append(float((actual - expected).norm() / expected.norm()))
        self.clipped += clipped


def stand_in_for_vllm(trainer, auditor):
    """Not vLLM: an engine with the two calls that TRL makes, whose log-probabilities are a little off."""
    syncs = []

    def generate(prompts, num_generations, **_):
        assert num_generations == 1
        replies = [auditor.rng.choices(range(5, 40), k=6) for _ in prompts]
        exact = [
            log_probabilities(auditor.twin, *pair).tolist() for pair in zip(prompts, replies, strict=True)
        ]
        return (
            prompts,
            replies,
            [[[each + auditor.rng.gauss(0, 0.8)] for each in row] for row in exact],
            None,
            None,
        )

    trainer.vllm_generation = SimpleNamespace(generate=generate, sync_weights=lambda: syncs.append(1))
    trainer.use_vllm, trainer._last_loaded_step = True, -1
    return syncs


@pytest.mark.parametrize(
    "variant",
    [
        "",
        "grpo.passes=2",
        "lora.rank=4 grpo.passes=2",
        "grpo.gradient_checkpointing=true",
        "grpo.batch_tokens=1",
        "vllm",
    ],
)
def test_the_gradient_is_that_of_equation_3(variant, tiny_policy, tmp_path):
    keys = (
        f"steps=2 grpo.tasks_per_step=2 grpo.group_size=3 grpo.batch_tokens=90 grpo.max_grad_norm=0 "
        f"grpo.clip={CLIP} grpo.kl_weight={KL_WEIGHT} grpo.learning_rate=0.01 "
        f"policy.temperature={TEMPERATURE} policy.max_reply_tokens=6 policy.generation_batch=2 "
        + variant.replace("vllm", "")
    )
    config, updated = load_config("demo", keys.split()), []
    auditor = Auditor(AutoModelForCausalLM.from_pretrained(tiny_policy))
    tokenizer = AutoTokenizer.from_pretrained(tiny_policy)
    trainer = EpisodeGRPOTrainer(config, tiny_policy, tokenizer, tmp_path, auditor.experience, updated.append)
    auditor.twin = AutoModelForCausalLM.from_pretrained(tiny_policy)
    if config.lora:
        auditor.twin = get_peft_model(auditor.twin, copy.deepcopy(trainer.model.peft_config["default"]))
    syncs = stand_in_for_vllm(trainer, auditor) if variant == "vllm" else None
    with torch.no_grad():  # away from the reference, where the KL term has no gradient
        for parameter in (each for each in trainer.model.parameters() if each.requires_grad):
            parameter += 0.03 * torch.randn_like(parameter)
    trainer.add_callback(auditor)
    trainer.train()

    assert updated == [1, 2] and len(auditor.errors) == 2 * config.grpo.passes
    assert max(auditor.errors) < 1e-4 < 0.01 < min(auditor.errors_without_kl)
    assert (auditor.clipped > 0) == (config.grpo.passes > 1)
    assert syncs in (None, [1, 1])


def test_advantages_use_the_sample_deviation_and_vanish_for_equal_rewards():
    assert advantages([1, 0, 0, 0]) == pytest.approx([0.75 / 0.5001, *[-0.25 / 0.5001] * 3])
    assert advantages([0.1] * 3) == [0, 0, 0]


def test_batches_hold_every_turn_once_within_the_budget():
    rng = random.Random(0)
    turns = [
        WeightedTurn(Turn([0] * rng.randint(1, 120), [0] * rng.randint(1, 20)), n, 1) for n in range(200)
    ]
    made = batches(turns, 100)
    assert sorted(item.advantage for batch in made for item in batch) == list(range(200))
    for batch in made:
        width = max(len(item.turn.prompt) for item in batch) + max(len(item.turn.reply) for item in batch)
        assert len(batch) == 1 or len(batch) * width <= 100
    assert max(map(len, made)) > 2
