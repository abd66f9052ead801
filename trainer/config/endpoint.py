"""The keys that name an OpenAI-compatible endpoint."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from ledger.common.openai_client import MAX_CONNECTIONS, plain_url
from ledger.common.retries import MAX_WAIT
from trainer.config.section import FALSE_IS_ABSENT, OMITTED_IF_OFF, ConfigSection

_Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class EndpointConfig(ConfigSection):
    endpoint: Annotated[str | None, FALSE_IS_ABSENT] = None
    model: Annotated[str | None, Field(min_length=1), FALSE_IS_ABSENT] = None
    api_key_variable: Annotated[str | None, FALSE_IS_ABSENT] = None
    concurrency: int = Field(default=10, ge=1, le=MAX_CONNECTIONS)
    retries: int = Field(default=2, ge=0, le=10)
    max_wait: float = Field(default=MAX_WAIT, ge=0, le=86_400)
    timeout: float = Field(default=120.0, gt=0, le=3600)
    max_tokens: int = Field(default=4096, ge=16, le=1_000_000)
    reasoning_effort: Annotated[_Effort | None, FALSE_IS_ABSENT, OMITTED_IF_OFF] = None

    @field_validator("endpoint")
    @classmethod
    def _is_a_plain_url(cls, endpoint: str | None) -> str | None:
        return None if endpoint is None else plain_url(endpoint)

    @field_validator("api_key_variable")
    @classmethod
    def _is_a_variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("must be the name of an environment variable, in capitals, and not the key")
        return name

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.endpoint and not self.model:
            raise ValueError("an endpoint needs a model")
        if self.api_key_variable and not self.endpoint:
            raise ValueError("api_key_variable needs an endpoint")
        return self
