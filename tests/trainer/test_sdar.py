"""SDAR's gradient against the loss of ZJU-REAL/SDAR, written out by hand, and what its teacher reads."""

import random

import pytest
import torch

from ledger import LedgerError
from tests.support import as_json
from trainer import imitation
from trainer.config import load_config
from trainer.grpo import EpisodeGRPOTrainer
from trainer.models.conversation import Conversation
from trainer.models.prompts import Scene
from trainer.recipes.wording import TOOLS, observation, opening, step_skill, task_skill
from trainer.runtime.ranks import Ranks
from trainer.types import Rollout, TokenTurn, Trajectory, Transition


def log_probabilities(model, prompt, turn):
    logits = model(input_ids=torch.tensor([prompt + turn.reply])).logits[0, len(prompt) - 1 : -1]
    among = turn.allowed or [range(logits.size(1))] * len(turn.reply)
    places = zip(logits, turn.reply, among, strict=True)
    return torch.stack([row[token] - row[list(allowed)].logsumexp(0) for row, token, allowed in places])


@pytest.mark.parametrize(
    "variant", ["", "policy.conversation=true policy.legal_replies=true policy.max_prompt_tokens=48"]
)
def test_the_gradient_is_sdars(variant, tiny_policy, tmp_path):
    keys = "method=sdar grpo.sdar_weight=0.7 grpo.kl_weight=0 grpo.max_grad_norm=0 grpo.batch_tokens=150"
    config, rng = load_config("demo", f"{keys} {variant}".split()), random.Random(0)
    trainer = EpisodeGRPOTrainer(config, tiny_policy, tmp_path, Ranks())
    model, tools, gaps = trainer.model, trainer.tokenizer.convert_tokens_to_ids(list(TOOLS)), []

    def episode(length, injected=()):
        student, teacher = (Conversation(trainer.tokenizer, config.policy) for _ in range(2))
        recipe = rng.sample(TOOLS, 3)
        steps = [Transition("saw", observation(stage + 1)) for stage in range(length)]
        skills = [
            ([task_skill("chair", recipe)], [step_skill("chair", at, recipe[at])]) for at in range(length)
        ]
        turns = []
        for place in range(length):
            so_far, reply = (
                Trajectory(opening("chair"), steps[:place]),
                rng.choices(tools, k=rng.randint(1, 3)),
            )
            allowed = [tuple(tools)] * len(reply) if config.policy.legal_replies else ()
            turns.append(turn := TokenTurn(student.prompt(Scene(so_far)), reply, allowed=allowed))
            taught = log_probabilities(model, teacher.prompt(Scene(so_far, *skills[place])), turn).detach()
            gaps.extend([] if injected else taught - log_probabilities(model, turn.prompt, turn))
            student.replied(reply)
            teacher.replied(reply)
        return Rollout(
            None, Trajectory(opening("chair"), steps), turns, 0, skills=injected, teacher_skills=skills
        )

    group = [episode(3), episode(1), episode(2, [step_skill("chair", 0, "saw")]), episode(3)]
    gap, found = torch.stack(gaps), []
    gate = torch.sigmoid(5 * gap).detach()
    expected = torch.cat(
        [each.flatten() for each in torch.autograd.grad(0.7 * (gate * gap).mean(), [*model.parameters()])]
    )
    trainer.optimizer.optimizer.register_step_pre_hook(
        lambda *_: found.extend(each.grad.flatten().clone() for each in model.parameters())
    )
    trainer.update([group])
    assert (torch.cat(found) - expected).norm() < 1e-4 * expected.norm() and gate.std() > 0.01


def test_only_the_teacher_reads_skills(arguments, tmp_path, monkeypatch):
    played = []

    def noted(groups, *others):
        played.extend(each for group in groups for each in group)
        return imitation.sdar_rows(groups, *others)

    monkeypatch.setattr("trainer.grpo.sdar_rows", noted)
    as_json(*arguments(tmp_path, "method=sdar", "steps=1", "validation=false", "skillrl.episodes=8"))
    assert len(played) == 24 and not any(each.skills for each in played)
    assert all(len(each.teacher_skills) == len(each.turns) and each.teacher_skills[0][0] for each in played)


def test_it_takes_the_place_of_the_imitation_loss():
    def weights(*keys):
        config = load_config("demo", keys)
        return config.imitation_weight, config.sdar_weight

    assert (weights("method=sdar"), weights("grpo.sdar_weight=1")) == ((0, 0.01), (0, 1))
    assert weights("method=sdar", "grpo.imitation_weight=2") == (2, 0)
    with pytest.raises(LedgerError, match="set one of their weights to 0"):
        weights("grpo.sdar_weight=1", "grpo.imitation_weight=1")
