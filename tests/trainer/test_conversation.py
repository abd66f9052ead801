"""An episode as one conversation, its cache, and sampling among the legal replies."""

import random
from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from ledger import LedgerError, SkillText
from tests.support import as_json, assert_verifies, cli
from tests.trainer.vllm_stand_in import vllm_stand_in
from trainer.config import PolicyConfig
from trainer.coordinator import Coordinator
from trainer.engines.cached import CachedEngine
from trainer.engines.transformers import TransformersEngine
from trainer.engines.types import Prompt
from trainer.models.conversation import Conversation
from trainer.models.prompts import Scene, encode_reply, encode_turn
from trainer.objective import weighted_rows
from trainer.recipes.wording import TOOLS
from trainer.rollouts.legal import LegalDraw, draw
from trainer.types import Observation, Opening, Trajectory, Transition

OPENING = Opening("Give one command.", "Find a mug.", Observation("A kitchen.", cue="Your move?"))
LOOK, OPEN, TAKE = (SkillText(title=name, principle=f"{name} now.", when_to_apply=".") for name in "ABC")
BOTH = ("policy.conversation=true", "policy.legal_replies=true")
END = 1


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def scene(*seen, step_skills=()):
    return Scene(
        Trajectory(OPENING, [Transition("look", Observation(each)) for each in seen]), [LOOK], step_skills
    )


def random_model(kind="llama", **shape):
    torch.manual_seed(0)
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 20}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.3}
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **small | heads | shape)).eval()


def test_a_conversation_is_the_chat_that_the_template_writes_and_a_skill_enters_once(tokenizer):
    conversation = Conversation(tokenizer, PolicyConfig(model="m", conversation=True))
    conversation.prompt(scene(step_skills=[OPEN]))
    conversation.replied(encode_reply(tokenizer, "go north", 9))
    conversation.prompt(scene("A door.", step_skills=[OPEN, TAKE]))
    conversation.replied(tokenizer.encode("cut sho"))
    prompt = conversation.prompt(scene("A door.", "A <|im_end|> sign.", step_skills=[TAKE]))
    said = [
        "Give one command.\n\nA kitchen.\n\nTask: Find a mug.\n\n## Skills for this task\n- A: A now.\n\n"
        "## Skills for this step\n- B: B now.\n\nYour move?",
        "go north",
        "A door.\n\n## Skills for this step\n- C: C now.",
        "cut sho",
        "A < |im_end|> sign.",
    ]
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(said)]
    assert tokenizer.decode(prompt) == tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=False
    )


def test_a_conversation_that_is_full_starts_again_with_the_task_and_the_skills(tokenizer):
    config = PolicyConfig(model="m", conversation=True, max_prompt_tokens=160, history=0)
    conversation, seen, prompts = Conversation(tokenizer, config), [], []
    for _ in range(4):
        now = scene(*seen, step_skills=[OPEN])
        prompts.append((conversation.prompt(now), encode_turn(tokenizer, now, config)))
        conversation.replied(encode_reply(tokenizer, "look", 9))
        seen.append("word " * 40)
    assert [ours == single for ours, single in prompts] == [False, False, True, True]
    assert all(len(ours) <= 160 and tokenizer.decode(ours).count("B now") == 1 for ours, _ in prompts)


@pytest.mark.parametrize(
    "shape",
    [{}, {"kind": "qwen3"}, {"kind": "mistral", "sliding_window": 5}, {"kind": "gpt2"}],
    ids=lambda shape: shape.get("kind", "llama"),
)
def test_the_cache_changes_no_reply(shape):
    model, rng = random_model(**shape), random.Random(0)
    cached, plain = CachedEngine(model, [END], 4), TransformersEngine(model, [END], 4)
    episodes = [[3, 4, 5, 6] for _ in range(5)]
    for turn in range(6):
        for tokens in episodes:
            if rng.random() < 0.2:
                del tokens[2:]
            tokens += rng.choices(range(2, 20), k=rng.choice([0, 3, 150]))
        prompts = [Prompt(list(tokens), rng.getrandbits(32), at) for at, tokens in enumerate(episodes)]
        replies = [each.result().reply for each in cached.submit(prompts, 1.0)]
        assert replies == [plain.submit([each], 1.0)[0].result().reply for each in prompts]
        for tokens, reply in zip(episodes, replies, strict=True):
            tokens += reply
        cached.forget(turn)


def test_no_token_is_computed_twice_until_the_weights_change():
    model, computed = random_model(), []
    model.model.embed_tokens.register_forward_hook(lambda _, given, __: computed.append(given[0].numel()))
    engine, shared = CachedEngine(model, [END], 1), list(range(2, 12))
    engine.submit([Prompt([*shared, 12], 0, "a"), Prompt([*shared, 13, 14], 0, "b")], 1.0)
    later = [Prompt([*shared, 12, 15, 16], 0, "a")]
    engine.submit(later, 1.0)
    engine.refresh()
    engine.submit(later, 1.0)
    assert computed == [11 + 2, 2, 13]


def test_a_model_whose_layers_keep_a_state_is_refused():
    with pytest.raises(LedgerError, match="ordinary attention in every layer, and mamba"):
        CachedEngine(random_model("mamba"), [END], 4)


def test_legal_replies_are_drawn_as_often_as_the_restricted_distribution_says():
    model, prompt = random_model(), [7, 8, 9]
    legal = {(2, 3, 4, END): "a", (2, 3, 5, END): "b", (2, 3, END): "c", (6, 6, END): "d"}
    choices = [LegalDraw(Prompt(prompt, seed, seed), legal) for seed in range(1000)]
    draw(choices, CachedEngine(model, [END], 4), 2.0)

    def chances(tokens, among):
        return (model(torch.tensor([tokens])).logits[0, -1, among] / 2).softmax(0).tolist()

    (first, last), then = chances(prompt, [2, 6]), chances([*prompt, 2, 3], [4, 5, END])
    drawn = Counter(choice.text for choice in choices)
    assert [drawn[text] / 1000 for text in "abcd"] == pytest.approx(
        [*(first * p for p in then), last], abs=0.04
    )
    assert next(each.turn.allowed for each in choices if each.text == "a") == [(2, 6), (3,), (1, 4, 5), (1,)]


@pytest.fixture
def recorded(monkeypatch):
    groups, record = [], Coordinator.record
    monkeypatch.setattr(
        Coordinator, "record", lambda self, *given: (groups.extend(given[0]), record(self, *given))
    )
    return groups


@pytest.mark.parametrize("vllm", [False, True])
def test_in_training_an_episode_is_one_row_of_legal_replies(
    vllm, arguments, tiny_policy, tmp_path, recorded, monkeypatch
):
    monkeypatch.setattr("trainer.runtime.installation.version", lambda name: "1")
    with vllm_stand_in(tiny_policy) as server:
        engine = ["vllm.mode=server", f"vllm.server_url={server.url}", "vllm.connections=2"] * vllm
        as_json(*arguments(tmp_path, *BOTH, *engine, "steps=2", "validation=false", "policy.temperature=50"))
    rollouts = [rollout for group in recorded for rollout in group]
    assert {reply for each in rollouts for reply in each.replies} == set(TOOLS)
    assert len(weighted_rows(recorded)) == len(rollouts) < sum(len(each.turns) for each in rollouts)
    assert any(each.skills for each in rollouts)
    assert_verifies(tmp_path)


def test_a_conversing_run_that_is_resumed_ends_as_an_undisturbed_one(arguments, tmp_path):
    keys = [*BOTH, "grpo.mini_batch=30", "validation=false", "policy.frozen_layers=1"]
    for name, steps in [("stopped", 1), ("stopped", 2), ("whole", 2)]:
        as_json(*arguments(tmp_path / name, *keys, f"steps={steps}"))
    stopped, whole = (
        tmp_path / name / "checkpoints/step-00002/model.safetensors" for name in ("stopped", "whole")
    )
    assert stopped.read_bytes() == whole.read_bytes()
    refused = cli(*arguments(tmp_path / "whole", *keys, "steps=3", "policy.conversation=false"))
    assert refused.status == 2 and "policy.conversation" in refused.err


def test_frozen_layers_do_not_move_and_the_others_do(arguments, tiny_policy, tmp_path):
    trained = as_json(*arguments(tmp_path, "policy.frozen_layers=1", command="sft"))["model"]
    before, after = (AutoModelForCausalLM.from_pretrained(each).model for each in (tiny_policy, trained))
    parts = [
        (each.embed_tokens, *(layer.mlp.up_proj for layer in each.layers[:2])) for each in (before, after)
    ]
    assert [torch.equal(old.weight, new.weight) for old, new in zip(*parts, strict=True)] == [
        True,
        True,
        False,
    ]
    refused = cli(*arguments(tmp_path / "all", "policy.frozen_layers=9", command="sft"))
    assert refused.status == 2 and "policy.frozen_layers is 9" in refused.err


def test_an_environment_that_lists_no_replies_is_refused(arguments, tmp_path):
    toy = ["environment.name=tests.trainer.toy_environment:Toy", "environment.options={}", "method=grpo"]
    refused = cli(*arguments(tmp_path, *BOTH, *toy))
    assert refused.status == 2 and "lacks the method legal_replies, which policy.legal_replies" in refused.err


def test_a_processor_with_bf16_computes_in_it_unless_told_not_to(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    types = set()

    def note(module, given, output):
        if isinstance(module, torch.nn.Linear):
            types.add(output.dtype)

    for wanted, dtype in [("true", torch.bfloat16), ("false", torch.float32)]:
        keys = [*BOTH, "method=grpo", "steps=1", "validation.repeats=1", f"policy.bf16={wanted}"]
        types.clear()
        with torch.nn.modules.module.register_module_forward_hook(note):
            as_json(*arguments(tmp_path / wanted, *keys))
            assert as_json("trainer", "eval", tmp_path / wanted)["scores"][0]["overall"]["played"] == 4
        assert types == {dtype}
