"""The trainer's gradient against Eq. 3 and the imitation loss, written with no padding, batching or TRL."""

import copy
import random
from dataclasses import replace

import pytest
import torch
from peft import get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.trainer.vllm_stand_in import vllm_stand_in
from trainer.config import load_config
from trainer.engines.types import Prompt
from trainer.grpo import EpisodeGRPOTrainer
from trainer.objective import TokenRow, advantages, batches, episode_rows, merged, mini_batches
from trainer.rollouts.legal import LegalDraw, draw
from trainer.runtime.ranks import Ranks
from trainer.types import Observation, Opening, Rollout, TokenTurn, Trajectory, Transition

KL_WEIGHT, CLIP, TEMPERATURE = 0.3, 0.2, 0.8
OPENING = Opening("Name one tool.", "Make a chair.", Observation("Raw timber."))


def log_probabilities(model, turn, prompt=None):
    """Where tokens were drawn among a few, the softmax is over those few."""
    prompt = prompt or turn.prompt
    logits = (
        model(input_ids=torch.tensor([prompt + turn.reply])).logits[0, len(prompt) - 1 : -1] / TEMPERATURE
    )
    among = turn.allowed or [range(logits.size(1))] * len(turn.reply)
    places = zip(logits, turn.reply, among, strict=True)
    return torch.stack([row[token] - row[list(allowed)].logsumexp(0) for row, token, allowed in places])


def equation_3(policy, behaviour, reference, groups, counts):
    """The objective's gain and its KL term for the turns that `counts` accepts, and the clipped tokens.

    Each model is a function from a turn to its tokens' log-probabilities.
    """
    gains, divergences, clipped, episodes = 0, 0, 0, sum(map(len, groups))
    for group in groups:
        rewards = torch.tensor([rollout.reward for rollout in group])
        for rollout, advantage in zip(
            group, (rewards - rewards.mean()) / (rewards.std() + 1e-4), strict=True
        ):
            tokens = sum(len(turn.reply) for turn in rollout.turns)
            for turn in filter(counts, rollout.turns):
                new, old, ref = policy(turn), behaviour(turn), reference(turn)
                ratio = torch.exp(new - old)
                gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
                clipped += int((gain < ratio * advantage).sum())
                if turn.logprobs:
                    gain = gain * torch.exp(old - torch.tensor(turn.logprobs)).clamp(max=3)
                gains += gain.sum() / tokens / episodes
                divergences += (torch.exp(ref - new) - (ref - new) - 1).sum() / tokens / episodes
    return gains, divergences, clipped


def scorer(model, with_gradient=False):
    """For as long as the model's weights stay as they are."""
    known = {}

    def score(turn):
        if id(turn) not in known:
            with torch.set_grad_enabled(with_gradient):
                known[id(turn)] = log_probabilities(model, turn)
        return known[id(turn)]

    return score


def imitation(policy, tokenizer, groups, conversation):
    """Over won episodes, the mean log-probability of the well-formed turns' tokens after bare prompts."""
    per_episode = []
    for rollout in (rollout for group in groups for rollout in group if rollout.trajectory.success):
        played = zip(
            rollout.turns, rollout.trajectory.observations, rollout.trajectory.transitions, strict=False
        )
        terms, so_far = [], []
        for turn, seen, transition in played:
            if not conversation:
                said = f"Name one tool. Task: Make a chair. Observation: {seen.text}"
            else:
                said = seen.text if so_far else f"Name one tool. {seen.text} Task: Make a chair."
            prompt = so_far + tokenizer.encode(f"<user>{said}<assistant>")
            so_far = prompt + turn.reply if conversation else []
            terms += [log_probabilities(policy, turn, prompt)] if transition.valid else []
        per_episode += [torch.cat(terms).mean()] if terms else []
    return torch.stack(per_episode).mean() if per_episode else 0


class Auditor:
    """Plays ragged episodes, and compares each update's gradient with the hand-written one."""

    def __init__(self, reference, tokenizer, config):
        self.reference, self.rng, self.tokenizer, self.config = reference, random.Random(0), tokenizer, config
        self.errors, self.errors_without_kl, self.clipped, self.imitated = [], [], 0, []

    def experience(self, step):
        def episode():
            turns = []
            for _ in range(self.rng.randint(1, 5)):
                so_far = (
                    turns[-1].prompt + turns[-1].reply if turns and self.config.policy.conversation else []
                )
                turns.append(self.turn(so_far + self.rng.choices(range(5, 40), k=self.rng.randint(2, 14))))
            transitions = [
                Transition(
                    action=self.tokenizer.decode(turn.reply),
                    observation=Observation("frame " * self.rng.randint(1, 9)),
                    valid=self.rng.random() < 0.7,
                    success=step == 1 and self.rng.random() < 0.7,
                )
                for turn in turns
            ]
            return Rollout(None, Trajectory(OPENING, transitions), turns, reward=self.rng.random())

        self.behaviour = copy.deepcopy(self.twin)
        self.behaviour.load_state_dict(self.trainer.model.state_dict())
        self.fixed = scorer(self.behaviour), scorer(self.reference)
        # Repeated turns, with advantages of either sign, which the trainer merges.
        repeated = (
            [episode() for _ in range(6)] if self.config.grpo.mini_batch else [episode(), episode()] * 3
        )
        self.groups = [
            [episode() for _ in range(3)],
            [replace(each, reward=self.rng.random()) for each in repeated],
            [replace(episode(), reward=1.0) for _ in range(2)],
        ]
        return self.groups

    def turn(self, tokens):
        prompt, engine = Prompt(tokens, self.rng.getrandbits(32)), self.trainer.engine()
        if self.config.policy.legal_replies:
            legal = {(*self.rng.choices(range(5, 8), k=self.rng.randint(1, 4)), 1): "" for _ in range(6)}
            draw([choice := LegalDraw(prompt, legal)], engine, TEMPERATURE)
            turn = choice.turn
        else:
            whole = engine.submit([prompt], TEMPERATURE)[0].result()
            kept = self.rng.randint(1, len(whole.reply))
            turn = TokenTurn(whole.prompt, whole.reply[:kept], whole.logprobs and whole.logprobs[:kept])
        if not self.trainer.use_vllm:
            return turn
        assert turn.logprobs == pytest.approx(log_probabilities(self.behaviour, turn).tolist(), abs=1e-4)
        # A sampler's log-probabilities are never quite the policy's.
        return replace(turn, logprobs=[each + self.rng.gauss(0, 0.8) for each in turn.logprobs])

    def split(self, *given):
        """Notes the trainer's own mini-batches, in the order of its updates."""
        made = mini_batches(*given)
        self.size, self.due = len(made), [rows for rows, _ in made] * self.config.grpo.passes
        return made

    def audit(self, model):
        self.twin.load_state_dict(model.state_dict())
        actual = torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])
        turns = {id(turn) for row in self.due.pop(0) for turn in row.turns}
        gain, divergence, clipped = equation_3(
            scorer(self.twin, True), *self.fixed, self.groups, lambda turn: id(turn) in turns
        )
        imitated = self.config.imitation_weight and self.config.imitation_weight * imitation(
            self.twin, self.tokenizer, self.groups, self.config.policy.conversation
        )
        trained = [each for each in self.twin.parameters() if each.requires_grad]
        for kl_weight, errors in [(0, self.errors_without_kl), (KL_WEIGHT, self.errors)]:
            loss = -self.size * (gain - kl_weight * divergence) - imitated
            expected = torch.cat(
                [each.flatten() for each in torch.autograd.grad(loss, trained, retain_graph=True)]
            )
            errors.append(float((actual - expected).norm() / expected.norm()))
        self.clipped += clipped
        self.imitated.append(bool(imitated))


@pytest.fixture
def server(tiny_policy):
    with vllm_stand_in(tiny_policy) as server:
        yield server


@pytest.fixture
def audited(tiny_policy, tmp_path, server, monkeypatch):
    def audited(variant):
        keys = (
            f"steps=2 grpo.tasks_per_step=2 grpo.group_size=3 grpo.batch_tokens=90 grpo.max_grad_norm=0 "
            f"grpo.clip={CLIP} grpo.kl_weight={KL_WEIGHT} grpo.learning_rate=0.01 "
            f"policy.temperature={TEMPERATURE} policy.max_reply_tokens=6 policy.generation_batch=2 "
            "grpo.imitation_weight=0 " + variant + f" vllm.server_url={server.url}" * ("vllm" in variant)
        )
        config = load_config("demo", keys.split())
        tokenizer = AutoTokenizer.from_pretrained(tiny_policy)
        auditor = Auditor(AutoModelForCausalLM.from_pretrained(tiny_policy), tokenizer, config)
        monkeypatch.setattr("trainer.grpo.mini_batches", auditor.split)
        trainer = EpisodeGRPOTrainer(config, tiny_policy, tmp_path, Ranks())
        auditor.twin = AutoModelForCausalLM.from_pretrained(tiny_policy)
        if config.lora:
            auditor.twin = get_peft_model(auditor.twin, copy.deepcopy(trainer.model.peft_config["default"]))
        auditor.trainer = trainer
        with torch.no_grad():  # away from the reference, where the KL term has no gradient
            for parameter in (each for each in trainer.model.parameters() if each.requires_grad):
                parameter += 0.03 * torch.randn_like(parameter)
        trainer.optimizer.optimizer.register_step_pre_hook(lambda *_: auditor.audit(trainer.model))
        for step in (1, 2):
            trainer.update(auditor.experience(step))
        trainer.close()
        assert not auditor.due
        return auditor

    return audited


@pytest.mark.parametrize(
    "variant",
    [
        "",
        "grpo.passes=2",
        "grpo.batch_tokens=1",
        "vllm.mode=server",
        "grpo.imitation_weight=0.4 grpo.gradient_checkpointing=true",
        "grpo.imitation_weight=0.4 lora.rank=4 grpo.passes=2",
        "grpo.imitation_weight=0.4 vllm.mode=server grpo.passes=2",
        # At the higher rate this policy becomes certain, and what is left of its gradient is mostly rounding.
        "policy.conversation=true grpo.imitation_weight=0.4 grpo.learning_rate=0.002",
        "policy.legal_replies=true grpo.imitation_weight=0.4 grpo.passes=2",
        "policy.conversation=true policy.legal_replies=true grpo.imitation_weight=0.4 lora.rank=4",
        "policy.conversation=true policy.legal_replies=true vllm.mode=server",
    ],
)
def test_the_gradient_is_that_of_the_objective(variant, audited, server):
    auditor = audited(variant)
    passes = auditor.config.grpo.passes
    assert len(auditor.errors) == 2 * passes
    assert max(auditor.errors) < 1e-4 < 0.01 < min(auditor.errors_without_kl)
    assert (auditor.clipped > 0) == (passes > 1)
    assert (auditor.imitated[0], auditor.imitated[-1]) == ("imitation" in variant, False)
    assert server.calls.count("/update_weights") == (2 if auditor.config.vllm else 0)


@pytest.mark.parametrize("variant", ["", "policy.conversation=true policy.legal_replies=true grpo.passes=2"])
def test_each_mini_batch_is_an_update_whose_ratio_is_to_the_policy_that_sampled(variant, audited):
    auditor = audited(f"grpo.mini_batch=14 {variant}")
    assert len(auditor.errors) >= 2 * 2 * auditor.config.grpo.passes
    assert max(auditor.errors) < 1e-4 and auditor.clipped > 0


def test_without_a_kl_term_rows_of_no_advantage_can_be_left_out(audited):
    assert max(audited("grpo.kl_weight=0 policy.conversation=true").errors_without_kl) < 1e-4


def test_advantages_use_the_sample_deviation_and_vanish_for_equal_rewards():
    assert advantages([1, 0, 0, 0]) == pytest.approx([0.75 / 0.5001, *[-0.25 / 0.5001] * 3])
    assert advantages([0.1] * 3) == [0, 0, 0]


def test_equal_rows_are_merged_unless_their_advantages_differ_in_sign():
    turn, other, narrow = (
        [TokenTurn([1], [2])],
        [TokenTurn([1], [3])],
        [TokenTurn([1], [2], allowed=[(2, 3)])],
    )
    rows = [(turn, 1, 0.25), (other, 1, 1), (turn, -1, 1), (turn, 3, 0.75), (narrow, 1, 1)]
    assert merged([TokenRow(*each) for each in rows]) == [(turn, 2.5, 1), rows[1], rows[2], rows[4]]


def test_a_conversation_is_one_row_until_it_starts_again():
    turns = [
        TokenTurn([1, 2], [3]),
        TokenTurn([1, 2, 3, 4], []),
        TokenTurn([1, 2, 3, 4, 5, 6], [7, 8]),
        TokenTurn([1, 9], [3]),
    ]
    first, second = episode_rows(turns, weight=2)
    assert (first.prompt, first.completion, first.places()) == ([1, 2], [3, 4, 5, 6, 7, 8], [0, 4, 5])
    assert (second.completion, first.weight, second.weight) == ([3], 0.5, 0.5)


def test_mini_batches_hold_every_row_once_and_about_the_turns_asked_for():
    rows = [TokenRow([TokenTurn([0], [0])], n, 1) for n in range(300)]
    made = mini_batches(rows, rows[:4], 128, seed=0)
    assert [(len(sampled), len(imitated)) for sampled, imitated in made] == [(100, 2), (100, 1), (100, 1)]
    assert sorted(row[1:] for sampled, _ in made for row in sampled) == [(n, 3) for n in range(300)]
    assert max(row.advantage for row in made[0][0]) > 200
    assert mini_batches(rows, [], 0, seed=0) == [(rows, [])]


def test_batches_hold_every_row_once_within_the_budget():
    rng = random.Random(0)
    rows = [
        TokenRow([TokenTurn([0] * rng.randint(1, 120), [0] * rng.randint(1, 20))], n, 1) for n in range(200)
    ]
    made = batches(rows, 100)
    assert sorted(row.advantage for batch in made for row in batch) == list(range(200))
    for batch in made:
        width = max(len(row.prompt) for row in batch) + max(len(row.completion) for row in batch)
        assert len(batch) == 1 or len(batch) * width <= 100
    assert max(map(len, made)) > 2
