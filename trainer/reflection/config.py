"""The `[reflection]` table of a config."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator


class ReflectionConfig(BaseModel):
    # A refused value may be a key pasted in the wrong place, so errors do not repeat it.
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True)

    groups: int = Field(default=10, ge=0, le=10_000)
    endpoint: str | None = None
    model: str | None = Field(default=None, min_length=1)
    api_key_variable: str | None = None
    concurrency: int = Field(default=10, ge=1, le=1000)
    retries: int = Field(default=2, ge=0, le=10)
    timeout: float = Field(default=120.0, gt=0, le=3600)
    max_tokens: int = Field(default=4096, ge=16, le=1_000_000)
    max_prompt_tokens: int = Field(default=8192, ge=1024, le=10_000_000)
    reflector: str | None = Field(default=None, min_length=1)

    @field_validator("endpoint")
    @classmethod
    def _is_a_plain_url(cls, endpoint: str | None) -> str | None:
        if endpoint is None:
            return None
        if any(mark in endpoint for mark in "@?#"):
            raise ValueError("must hold no credentials, query or fragment; name a key with api_key_variable")
        try:
            url = urlsplit(endpoint)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            usable = False
        if not usable or not endpoint.isprintable() or " " in endpoint:
            raise ValueError("must be a URL such as http://127.0.0.1:8000/v1")
        return endpoint

    @field_validator("api_key_variable")
    @classmethod
    def _is_a_variable_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
            raise ValueError("must be the name of an environment variable, in capitals, and not the key")
        return name

    @model_validator(mode="after")
    def _names_one_reflector(self) -> Self:
        if self.reflector and (self.endpoint or self.model):
            raise ValueError("reflector replaces endpoint and model; set one or the other")
        if self.endpoint and not self.model:
            raise ValueError("an endpoint needs a model")
        if self.api_key_variable and not self.endpoint:
            raise ValueError("api_key_variable needs an endpoint")
        return self
