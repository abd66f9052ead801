"""The policy's prompt for one turn, as text and as tokens."""

import json
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from jinja2 import TemplateError

from ledger import Halted, LedgerError, SkillText, skill_section
from trainer.config import PolicyConfig
from trainer.models.tool_calls import with_calls
from trainer.types import Message, Opening, TokenTurn, Trajectory

if TYPE_CHECKING:  # players that are not the policy need no torch
    from transformers import PreTrainedTokenizerBase

Tokenizer: TypeAlias = "PreTrainedTokenizerBase"
_GAP = "\n[The middle is left out, as it is too long.]\n"
_LEAST_END = 100


class Unplayable(Halted):
    """A turn got no reply, through no fault of the player's."""


class Scene(NamedTuple):
    """All that a prompt is made from."""

    trajectory: Trajectory
    task_skills: Sequence[SkillText] = ()
    step_skills: Sequence[SkillText] = ()


class Preamble(NamedTuple):
    """What the chat template is given besides the prompt. `tools` is JSON, so that it can be hashed."""

    messages: tuple[Message, ...] = ()
    tools: str = ""

    @classmethod
    def of(cls, opening: Opening, config: PolicyConfig) -> "Preamble":
        system = paragraphs(config.system, opening.system)
        messages = (Message("system", system), *opening.messages) if system else opening.messages
        return cls(messages, json.dumps(opening.tools) if opening.tools else "")

    def chat(self, prompt: str) -> dict[str, Any]:
        """`messages` and any `tools`, as OpenAI's API takes them."""
        said = [*((each.role, each.content) for each in self.messages), ("user", prompt)]
        messages = [{"role": role, "content": content} for role, content in said]
        return {"messages": messages} | ({"tools": json.loads(self.tools)} if self.tools else {})


_NO_PREAMBLE = Preamble()


def task_line(opening: Opening) -> str:
    """A goal with nothing around it needs no label, so a data set's prompt stays as it was written."""
    return f"Task: {opening.goal}" if opening.instructions or opening.observation.text else opening.goal


class Rendered(list[int]):
    """The tokens of a `text`, which not every tokenizer can give back."""

    text = ""

    @classmethod
    def of(cls, tokenizer: Tokenizer, text: str) -> "Rendered":
        tokens = cls(tokenizer.encode(text, add_special_tokens=False))
        tokens.text = text
        return tokens


def turn_prompt(scene: Scene, history: int, ends: int | None = None) -> str:
    """The prompt with the last `history` turns. No skills leaves plain GRPO's prompt.

    With `ends`, the observation keeps only that many characters at either end.
    """
    trajectory = scene.trajectory
    seen, turns = trajectory.observations, len(trajectory.transitions)
    now = seen[-1].text

    def observation(at: int, text: str) -> str:
        return f"Observation {at + 1}: {text}" if text or at else ""

    parts = [
        trajectory.opening.instructions,
        task_line(trajectory.opening),
        skill_section("task", scene.task_skills),
        *(
            f"{observation(at, seen[at].text)}\nAction {at + 1}: {trajectory.transitions[at].action}".lstrip()
            for at in range(max(turns - history, 0), turns)
        ),
        observation(turns, now if ends is None else now[:ends] + _GAP + now[-ends:]),
        skill_section("step", scene.step_skills),
        seen[-1].cue,
    ]
    return paragraphs(*parts)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


def fitted(scene: Scene, config: PolicyConfig, measure: Callable[[str], float]) -> str:
    """The prompt with as much history as fits, or else with none, and as much of the observation as fits.

    The task and the skills are never shed.
    """

    def fullest(amounts: range, prompt: Callable[[int], str]) -> str | None:
        def fits(amount: int) -> bool:
            return measure(prompt(amount)) <= config.max_prompt_tokens

        first = 0 if amounts and fits(amounts[0]) else bisect_left(amounts, True, key=fits)
        return prompt(amounts[first]) if first < len(amounts) else None

    turns, seen = (
        min(config.history, len(scene.trajectory.transitions)),
        scene.trajectory.observations[-1].text,
    )
    return (
        fullest(range(turns, -1, -1), partial(turn_prompt, scene))
        or fullest(range(len(seen) // 2, _LEAST_END - 1, -1), partial(turn_prompt, scene, 0))
        or turn_prompt(scene, 0)
    )


def as_plain_text(tokenizer: Tokenizer, text: str) -> str:
    """Control tokens are split, so that they stay text."""
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            text = text.replace(token.content, f"{token.content[0]} {token.content[1:]}")
    return text


@lru_cache(maxsize=1024)  # episodes of a group often meet the same prompt
def encode_message(tokenizer: Tokenizer, text: str, preamble: Preamble = _NO_PREAMBLE) -> list[int]:
    """`text` as a user's chat message."""
    _require_shown(tokenizer, preamble)
    return Rendered.of(tokenizer, rendered(tokenizer, **preamble.chat(text)))


def rendered(
    tokenizer: Tokenizer, messages: Sequence[dict[str, Any]], tools: Any = None, *, asks: bool = True
) -> str:
    """By the model's own chat template. If it `asks`, the text ends where the next reply begins."""
    plain = [each | {"content": as_plain_text(tokenizer, each["content"])} for each in messages]
    try:
        chat = tokenizer.apply_chat_template(plain, tools=tools, add_generation_prompt=asks, tokenize=False)
    except TemplateError as error:
        raise LedgerError(f"The policy's chat template refuses these messages: {error}") from None
    assert isinstance(chat, str)
    return chat


@lru_cache(maxsize=64)
def _require_shown(tokenizer: Tokenizer, preamble: Preamble) -> None:
    """A template leaves out in silence what its model was not trained on."""
    whole = rendered(tokenizer, **preamble.chat("."))
    if preamble.tools and whole == rendered(tokenizer, **Preamble(preamble.messages).chat(".")):
        raise LedgerError(
            "The policy's chat template has no place for tools. Choose a model that calls them."
        )
    changed = tuple(
        Message(each.role, each.content + "." * (each.role == "system")) for each in preamble.messages
    )
    if changed != preamble.messages and whole == rendered(
        tokenizer, **Preamble(changed, preamble.tools).chat(".")
    ):
        raise LedgerError("The policy's chat template has no place for a system message.")


@lru_cache(maxsize=8)
def end_of_turn(tokenizer: Tokenizer) -> int:
    from trl.chat_template_utils import get_chat_template_end_of_turn_token_id

    token = get_chat_template_end_of_turn_token_id(tokenizer)
    return int(tokenizer.eos_token_id if token is None else token)


@lru_cache(maxsize=4096)  # legal replies recur from turn to turn
def encode_reply(tokenizer: Tokenizer, text: str, limit: int) -> tuple[int, ...]:
    """The tokens that the policy would write for `text`, or none if they are more than `limit`."""
    tokens = tokenizer.encode(as_plain_text(tokenizer, text), add_special_tokens=False)
    return (*tokens, end_of_turn(tokenizer))[:limit] if len(tokens) <= limit else ()


def decode_reply(tokenizer: Tokenizer, turn: TokenTurn, opening: Opening) -> str:
    """The text. Calls of tools are put from the model's own syntax into the one that environments read."""
    if opening.tools and _parses_replies(tokenizer):
        from trl.chat_template_utils import parse_response

        message = parse_response(tokenizer, turn.reply, turn.prompt, list(opening.tools))
        if calls := message.get("tool_calls"):
            return with_calls(message["content"], (call["function"] for call in calls))
    return str(tokenizer.decode(turn.reply, skip_special_tokens=True))


@lru_cache(maxsize=8)
def _parses_replies(tokenizer: Tokenizer) -> bool:
    """Few tokenizers say how their replies are parsed, and TRL knows it for the common templates."""
    from trl.chat_template_utils import add_response_schema

    if not getattr(tokenizer, "response_template", None):
        with suppress(ValueError):
            add_response_schema(tokenizer)
    return bool(getattr(tokenizer, "response_template", None))


def encode_turn(tokenizer: Tokenizer, scene: Scene, config: PolicyConfig) -> list[int]:
    preamble = Preamble.of(scene.trajectory.opening, config)
    prompt = fitted(scene, config, lambda text: len(encode_message(tokenizer, text, preamble)))
    tokens = encode_message(tokenizer, prompt, preamble)
    if len(tokens) > config.max_prompt_tokens:
        raise Unplayable(
            f"A prompt for the task {scene.trajectory.opening.goal[:80]!r} needs {len(tokens)} tokens with "
            f"no history at all, and policy.max_prompt_tokens is {config.max_prompt_tokens}. "
            "Raise that limit, and go on."
        )
    return tokens
