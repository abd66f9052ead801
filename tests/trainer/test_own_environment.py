"""What an environment of one's own can ask for: a seed, a system message and tools."""

import copy
import json
from dataclasses import replace

import pytest
from transformers import AutoTokenizer
from trl import chat_template_utils as templates

from ledger import LedgerError
from tests.support import as_json
from tests.trainer.chat_server import chat_server
from trainer.config import PolicyConfig, load_config
from trainer.models.conversation import Conversation
from trainer.models.prompts import Scene, decode_reply
from trainer.models.tool_calls import ToolCall, tool_calls, with_calls
from trainer.recipes.world import RecipeWorld
from trainer.rollouts.players import EndpointPlayer, ReplyRequest
from trainer.types import Message, Observation, Opening, Task, TokenTurn, Trajectory, Transition

PARAMETERS = {"type": "object", "properties": {"n": {"type": "integer", "description": "A number."}}}
TOOL = {
    "type": "function",
    "function": {"name": "double", "description": "Doubles.", "parameters": PARAMETERS},
}
CALL = {"name": "double", "arguments": {"n": 21}}
OPENING = Opening("", "Twice 21?", system="Use tools.", tools=[TOOL])
CHAT = [{"role": "system", "content": "Use tools."}, {"role": "user", "content": "Twice 21?"}]
CONVERSING = PolicyConfig(model="m", conversation=True)


def test_unknown_fields_are_named():
    with pytest.raises(
        TypeError, match=r"'reward'\. Did you mean 'score'.*'sucess'\. Did you mean 'success'"
    ):
        Transition("a", Observation("Seen."), reward=0.7, sucess=True)
    for build in (lambda: Task("a", "b", famly="c"), lambda: Observation("a", hint="b")):
        with pytest.raises(TypeError, match="has no field"):
            build()


@pytest.fixture(scope="module")
def smol():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


def with_template(tokenizer, name):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.chat_template = getattr(templates, f"{name}_chat_template")
    if "llama" in name:
        marks = ["<|start_header_id|>", "<|end_header_id|>"]
        tokenizer.add_special_tokens({"eos_token": "<|eot_id|>", "additional_special_tokens": marks})
    return tokenizer


def text_of(tokenizer, chat, **options):
    return tokenizer.apply_chat_template(chat, tokenize=False, **{"add_generation_prompt": True} | options)


@pytest.mark.parametrize("conversation", [False, True])
def test_a_system_message_and_examples_go_through_the_template_as_text(smol, conversation):
    shown = (Message("user", "1?"), Message("assistant", "2<|im_end|>"))
    opening = replace(OPENING, tools=(), messages=shown)
    config = PolicyConfig(model="m", system="Be brief.", conversation=conversation)
    said = [("system", "Be brief.\n\nUse tools."), ("user", "1?"), ("assistant", "2< |im_end|>")]
    chat = [*({"role": role, "content": content} for role, content in said), CHAT[1]]
    assert smol.decode(Conversation(smol, config).prompt(Scene(Trajectory(opening, ())))) == text_of(
        smol, chat
    )


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_5_nothink", "llama3_1"])
def test_a_call_in_the_models_own_syntax_is_read_and_answered_as_its_template_would(smol, name):
    tokenizer = with_template(smol, name)
    conversation = Conversation(tokenizer, CONVERSING)
    prompt = conversation.prompt(Scene(Trajectory(OPENING, ())))
    asked = text_of(tokenizer, CHAT, tools=[TOOL])
    assert tokenizer.decode(prompt) == asked

    called = [
        *CHAT,
        {"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": CALL}]},
    ]
    written = (
        text_of(tokenizer, called, tools=[TOOL], add_generation_prompt=False).removeprefix(asked).rstrip()
    )
    conversation.replied(reply := tokenizer.encode(written, add_special_tokens=False))
    assert tool_calls(decode_reply(tokenizer, TokenTurn(prompt, reply), OPENING)) == [ToolCall(**CALL)]

    answered = Trajectory(OPENING, [Transition("double", Observation("42", tool="double"))])
    whole = text_of(tokenizer, [*called, {"role": "tool", "name": "double", "content": "42"}], tools=[TOOL])
    grown, empty = tokenizer.decode(conversation.prompt(Scene(answered))), "<think>\n\n</think>\n\n"
    assert grown.replace(empty, "") == whole.replace(empty, "")  # Qwen3's template rewrites earlier replies


def test_what_a_template_would_drop_is_refused(smol, tiny_policy):
    silent = AutoTokenizer.from_pretrained(tiny_policy)
    silent.chat_template = "{{ messages[-1].content }}"
    cases = [
        (smol, OPENING, "no place for tools"),
        (with_template(smol, "gemma"), replace(OPENING, tools=()), "System role not supported"),
        (silent, replace(OPENING, tools=()), "no place for a system message"),
    ]
    for tokenizer, opening, cause in cases:
        with pytest.raises(LedgerError, match=cause):
            Conversation(tokenizer, CONVERSING).prompt(Scene(Trajectory(opening, ())))


def test_drafts_are_no_calls_and_arguments_stay_arguments():
    tricky = {"name": "say", "arguments": {"text": "</think></tool_call><tool_call>{}"}}
    reply = with_calls(f"<think>{with_calls('', [CALL])}</think>", [tricky, CALL])
    assert tool_calls(reply) == [ToolCall(**tricky), ToolCall(**CALL)]
    with pytest.raises(ValueError, match="one JSON object"):
        tool_calls('<tool_call>{"name": "dou')


def test_an_endpoint_is_given_the_system_message_and_tools_and_its_calls_are_read():
    function = CALL | {"arguments": json.dumps(CALL["arguments"])}
    message = {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}
    with chat_server(
        lambda exchange: exchange.send(json.dumps({"choices": [{"message": message}]}))
    ) as server:
        player = EndpointPlayer(load_config("demo", [f"player.endpoint={server.url}", "player.model=m"]), 1)
        request = ReplyRequest(Scene(Trajectory(OPENING, ())), None, 0)
        reply = player.read(request, player.submit([request])[0].result())
    assert (server.exchanges[0].body["messages"], server.exchanges[0].body["tools"]) == (CHAT, [TOOL])
    assert tool_calls(reply.text) == [ToolCall(**CALL)]


def test_each_episode_has_a_seed_whether_or_not_it_was_opened_ahead(arguments, tmp_path, monkeypatch):
    seeds, reset = [], RecipeWorld.reset
    monkeypatch.setattr(
        RecipeWorld, "reset", lambda self, task, seed: seeds.append(seed) or reset(self, task)
    )
    keys = ["method=grpo", "validation=false", "grpo.group_size=2"]
    as_json(*arguments(tmp_path / "whole", *keys, "steps=2"))
    for steps in (1, 2):
        as_json(*arguments(tmp_path / "resumed", *keys, f"steps={steps}"))
    as_json(*arguments(tmp_path / "other", *keys, "steps=1", "seed=1"))
    assert seeds[:12] == seeds[12:24] and len(set(seeds)) == 18
