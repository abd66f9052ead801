"""The `[reflection]` and `[skillrl]` tables of a config."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from trainer.config.endpoint import EndpointConfig
from trainer.config.section import FALSE_IS_ABSENT, OMITTED_IF_OFF, ConfigSection


class ReflectionConfig(EndpointConfig):
    groups: int = Field(default=10, ge=0, le=10_000)
    max_prompt_tokens: int = Field(default=8192, ge=1024, le=10_000_000)
    reflector: Annotated[str | None, Field(min_length=1), FALSE_IS_ABSENT] = None
    prompt: Annotated[Path | None, FALSE_IS_ABSENT, OMITTED_IF_OFF] = None

    @model_validator(mode="after")
    def _names_one_reflector(self) -> Self:
        if self.reflector and (self.endpoint or self.model or self.prompt):
            raise ValueError(
                "reflector replaces endpoint, model and prompt; set it to false, or leave those out"
            )
        return self


class SkillRLConfig(ConfigSection):
    episodes: int = Field(default=224, ge=1, le=100_000)
    general_skills: int = Field(default=12, ge=0, le=100)
    family_skills: int = Field(default=6, ge=0, le=100)
    every: int = Field(default=5, ge=1)
    success_below: float = Field(default=0.4, ge=0, le=1)
    failures: int = Field(default=5, ge=1, le=100)
    new_skills: int = Field(default=3, ge=1, le=100)
