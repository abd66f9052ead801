"""The policy's prompt for one turn, as text and as tokens."""

from collections.abc import Sequence

from transformers import PreTrainedTokenizerBase

from ledger import Halted, SkillText, skill_section
from trainer.types import Trajectory


def turn_prompt(
    trajectory: Trajectory, history: int, task_skills: Sequence[SkillText], step_skills: Sequence[SkillText]
) -> str:
    """The prompt after `trajectory`, with its last `history` turns. No skills leaves plain GRPO's prompt."""
    *seen, current = trajectory.observations
    past = [
        f"Observation {turn}: {observation.text}\nAction {turn}: {transition.action}"
        for turn, (observation, transition) in enumerate(zip(seen, trajectory.transitions, strict=True), 1)
    ]
    parts = [
        trajectory.opening.instructions,
        f"Task: {trajectory.opening.goal}",
        skill_section("task", task_skills),
        *past[max(len(past) - history, 0) :],
        f"Observation {len(past) + 1}: {current.text}",
        skill_section("step", step_skills),
        current.cue,
    ]
    return "\n\n".join(part for part in parts if part)


def encode_message(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    """`text` as a user's chat message. Control tokens in it are split, so that they stay text."""
    for token in tokenizer.added_tokens_decoder.values():
        if token.special:
            text = text.replace(token.content, f"{token.content[0]} {token.content[1:]}")
    chat = tokenizer.apply_chat_template(
        [{"role": "user", "content": text}], add_generation_prompt=True, tokenize=False
    )
    assert isinstance(chat, str)
    return list(tokenizer.encode(chat, add_special_tokens=False))


def encode_turn(
    tokenizer: PreTrainedTokenizerBase,
    trajectory: Trajectory,
    task_skills: Sequence[SkillText],
    step_skills: Sequence[SkillText],
    *,
    history: int,
    limit: int,
) -> list[int]:
    """The turn's prompt within `limit` tokens. Old history is shed; the task and the skills never are."""
    for kept in range(min(history, len(trajectory.transitions)), -1, -1):
        tokens = encode_message(tokenizer, turn_prompt(trajectory, kept, task_skills, step_skills))
        if len(tokens) <= limit:
            return tokens
    raise Halted(
        f"A prompt for the task {trajectory.opening.goal[:80]!r} needs {len(tokens)} tokens with no history "
        f"at all, and policy.max_prompt_tokens is {limit}. Raise that limit, and go on."
    )
