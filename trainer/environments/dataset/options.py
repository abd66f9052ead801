"""What `environment.options` may hold. From Python, an object may stand for its "module:name"."""

import re
from collections.abc import Callable
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from ledger.common.validation import Strict

COLUMN = re.compile(r"\{(\w[\w -]*)\}")


class RowOptions(Strict):
    """Those that decide what the tasks are."""

    data: Any
    prompt: str = Field(default="prompt", min_length=1)
    family: str | None = Field(default=None, min_length=1)
    id: str | None = Field(default=None, min_length=1)
    choices: str | list[str] | None = Field(default=None, min_length=1)
    only: dict[str, list[str | int | bool]] = {}
    held_out: float = Field(default=0.0, ge=0, lt=1)

    @field_validator("prompt")
    @classmethod
    def _names_a_column(cls, prompt: str) -> str:
        if "{" in prompt and not COLUMN.search(prompt):
            raise ValueError("must name a column, as {question} does, or every task would be the same")
        return prompt


class DatasetOptions(RowOptions):
    reward: str | Callable[..., Any]
    reward_range: tuple[float, float] = (0.0, 1.0)
    success_at: float | None = None
    system: str = ""
    tools: list[str | Callable[..., Any]] = []

    @model_validator(mode="after")
    def _has_a_scale(self) -> Self:
        lowest, highest = self.reward_range
        if lowest >= highest:
            raise ValueError("reward_range must be the lowest reward and then the highest")
        if self.success_at is not None and not lowest < self.success_at <= highest:
            raise ValueError("success_at must be above the lowest reward, and at most the highest")
        return self
