"""The shape of a reflection model's reply, and how it is read."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from ledger import SkillText
from trainer.types import Failure, Reflection

MAX_FIELD_LENGTH = 1000
"""A skill is never shed from the policy's prompt, so a longer one could halt the run."""

_SKILLS = ("step_skill", "task_skill")


def reply_schema(
    turn_limits: Mapping[str, int] | None = None, patterns: Mapping[str, str] | None = None
) -> dict[str, Any]:
    """The reply's JSON Schema. With no arguments it has only keywords that every strict mode accepts."""
    skill = _exactly(
        {
            field: {"type": "string", **({"pattern": patterns[field]} if patterns else {})}
            for field in SkillText.model_fields
        }
    )
    return _exactly(
        {"error_turn": {"type": "integer", **(turn_limits or {})}, **dict.fromkeys(_SKILLS, skill)}
    )


def read_reply(failure: Failure, shown: str, reply: str) -> Reflection:
    """Whatever is usable in `reply`. Each skill stands or falls alone, even in JSON that is cut short."""
    fields = _json_object(reply)
    if fields is None:
        return Reflection(shown, reply, problem="The reply holds no JSON object.")
    skills, problems = {}, []
    for name in _SKILLS:
        try:
            skills[name] = _skill(fields.get(name))
        except ValueError as error:
            problems.append(f"{name} is unusable: {error}.")
    turn = fields.get("error_turn")
    return Reflection(
        shown,
        reply,
        error_turn=turn if type(turn) is int and 1 <= turn <= len(failure.failed.transitions) else None,
        task_skill=skills.get("task_skill"),
        step_skill=skills.get("step_skill"),
        problem=" ".join(problems) or None,
    )


def _exactly(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _json_object(reply: str) -> dict[str, Any] | None:
    """Servers that ignore the schema leave reasoning, prose or a code fence around the object."""
    if reply.lstrip().startswith("<think>"):
        reply = reply.partition("</think>")[2]
    _, brace, rest = reply.partition("{")
    try:
        fields: dict[str, Any] = from_json(brace + rest, allow_partial=True)
    except ValueError:
        return None
    return fields


def _skill(fields: object) -> SkillText:
    if not isinstance(fields, dict):
        raise ValueError("it is missing, or not an object")
    texts = {}
    for name in SkillText.model_fields:
        value = fields.get(name)
        texts[name] = " ".join(value.split()) if isinstance(value, str) else ""
        if not texts[name]:
            raise ValueError(f"it has no {name}")
        if len(texts[name]) > MAX_FIELD_LENGTH:
            raise ValueError(f"its {name} is over {MAX_FIELD_LENGTH} characters")
        if any(character < " " for character in texts[name]):
            raise ValueError(f"its {name} has control characters")
    return SkillText(**texts)
