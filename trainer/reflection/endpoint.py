"""Reflection through any OpenAI-compatible endpoint."""

import asyncio
import os
import re
from collections.abc import Sequence

import openai
from pydantic import BaseModel, Field, ValidationError

from ledger import LedgerError
from trainer.reflection.config import ReflectionConfig
from trainer.reflection.prompt import reflection_prompt
from trainer.reflection.reply import read_reply, reply_schema
from trainer.types import Failure, Reflection

BYTES_PER_TOKEN = 3
"""The endpoint's tokenizer is unknown. English prose takes about four bytes a token."""
MAX_PROBLEM_LENGTH = 500
MAX_REPLY_LENGTH = 100_000
MIN_SECRET_LENGTH = 8
"""Shorter keys are placeholders, such as "none", and hiding those would mangle ordinary words."""


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    """The parts of a response that are read. The client itself validates nothing."""

    choices: list[_Choice] = Field(min_length=1)


class _NoReply(Exception):
    pass


class EndpointReflector:
    def __init__(self, config: ReflectionConfig) -> None:
        self._config = config
        # Given no key, the client would send OPENAI_API_KEY to whatever the endpoint is.
        self._key = _read_key(config.api_key_variable) if config.api_key_variable else "none"

    def reflect(self, failures: Sequence[Failure]) -> list[Reflection]:
        return asyncio.run(self._reflect_all(failures))

    async def _reflect_all(self, failures: Sequence[Failure]) -> list[Reflection]:
        turnstile = asyncio.Semaphore(self._config.concurrency)
        async with openai.AsyncOpenAI(
            base_url=self._config.endpoint,
            api_key=self._key,
            timeout=self._config.timeout,
            max_retries=self._config.retries,
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        ) as client:
            return await asyncio.gather(*(self._reflect(client, turnstile, failure) for failure in failures))

    async def _reflect(
        self, client: openai.AsyncOpenAI, turnstile: asyncio.Semaphore, failure: Failure
    ) -> Reflection:
        budget = self._config.max_prompt_tokens * BYTES_PER_TOKEN
        shown = reflection_prompt(failure, lambda prompt: len(prompt.encode()) <= budget)
        # The client's timeout restarts at every byte, so a server that trickles would never trip it.
        deadline = self._config.timeout * (self._config.retries + 1)
        try:
            async with turnstile, asyncio.timeout(deadline):
                reply = await self._complete(client, shown)
        except (TimeoutError, openai.APITimeoutError):
            problem = f"No reply came within {deadline:g} s."
        except openai.APIStatusError as error:
            problem = f"The endpoint answered {error.status_code}: {error.response.text}"
        except _NoReply as error:
            problem = str(error)
        except Exception as error:
            problem = f"The call failed. {type(error).__name__}: {error} {error.__cause__ or ''}"
        else:
            return read_reply(failure, shown, self._without_key(reply)[:MAX_REPLY_LENGTH])
        return Reflection(shown, problem=" ".join(self._without_key(problem).split())[:MAX_PROBLEM_LENGTH])

    async def _complete(self, client: openai.AsyncOpenAI, prompt: str) -> str:
        assert self._config.model
        response = await client.chat.completions.with_raw_response.create(
            model=self._config.model,
            messages=[{"role": "user", "content": prompt}],
            max_completion_tokens=self._config.max_tokens,
            response_format={
                "type": "json_schema",
                "json_schema": {"name": "reflection", "strict": True, "schema": reply_schema()},
            },
            extra_headers={**_without_ambient_headers(), "Authorization": f"Bearer {self._key}"},
        )
        try:
            choice = _Completion.model_validate_json(response.content).choices[0]
        except ValidationError:
            raise _NoReply(f"The response is not a chat completion: {response.text}") from None
        if choice.message.refusal:
            raise _NoReply(f"The model refused: {choice.message.refusal}")
        if not choice.message.content:
            advice = " Raise reflection.max_tokens." if choice.finish_reason == "length" else ""
            raise _NoReply(f"The reply is empty (finish reason: {choice.finish_reason}).{advice}")
        return choice.message.content

    def _without_key(self, text: str) -> str:
        """`text` with the key hidden, in any spelling that a JSON parser would turn back into it."""
        if len(self._key) < MIN_SECRET_LENGTH:
            return text
        spellings = (rf"(?:\\?{re.escape(char)}|\\u(?i:{ord(char):04x}))" for char in self._key)
        return re.sub("".join(spellings), "[key]", text)


def _without_ambient_headers() -> dict[str, openai.Omit]:
    """The client fills these from OPENAI_* variables, which were not set with this endpoint in mind."""
    custom = (
        line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    )
    return dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *filter(None, custom)], openai.omit)


def _read_key(variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise LedgerError(f"reflection.api_key_variable names {variable}, which is not set or is empty.")
    if not re.fullmatch(r"[!-~]+", key):
        raise LedgerError(f"The key in {variable} has spaces or characters that are not printable ASCII.")
    return key
