"""Calls to any OpenAI-compatible endpoint. Its key is sent there alone, and hidden in all that comes back."""

import re
import time
from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from ledger import LedgerError
from ledger.common.openai_client import ErrorAnswer, NoAnswer, OpenAIClient, key_in
from trainer.config.endpoint import EndpointConfig
from trainer.models.tool_calls import with_calls
from trainer.runtime.threads import DaemonPool

BYTES_PER_TOKEN = 3
"""The endpoint's tokenizer is unknown. English prose takes about four bytes a token."""
MAX_PROBLEM_LENGTH = 500
MAX_REPLY_LENGTH = 100_000
MIN_SECRET_LENGTH = 8
"""Shorter keys are placeholders, such as "none", and hiding those would mangle ordinary words."""


class Answer(NamedTuple):
    """With no `text`, the call failed. With an empty one, the model refused or said nothing."""

    text: str | None
    problem: str | None = None
    tokens: int = 0


class _CompletionCall(BaseModel):
    function: dict[str, Any]


class _Message(BaseModel):
    content: str | None = None
    tool_calls: list[_CompletionCall] | None = None
    refusal: str | None = None


class _CompletionChoice(BaseModel):
    """Gemini gives no message where its filter has stopped the reply."""

    message: _Message | None = None
    finish_reason: str | None = None


class _Usage(BaseModel):
    total_tokens: int | None = Field(default=None, ge=0, le=10**9)


class _Completion(BaseModel):
    """The parts of a response that are read."""

    choices: list[_CompletionChoice] = Field(min_length=1)
    usage: _Usage | None = None


class Chat:
    """`table` is the config's name for `config`, for messages."""

    def __init__(self, config: EndpointConfig, table: str) -> None:
        assert config.endpoint
        self._config, self._table = config, table
        try:
            self._key = key_in(config.api_key_variable) if config.api_key_variable else ""
        except ValueError as error:
            raise LedgerError(
                f"{table}.api_key_variable names {config.api_key_variable}, which {error}."
            ) from None
        self._client = OpenAIClient(config.endpoint, self._key, config.timeout, config.retries)
        # A call keeps its thread while it waits, so that a rate limit slows the whole queue.
        self._threads = DaemonPool(config.concurrency)
        self._answered_at = self._outage_at = float("-inf")

    def ask(self, prompt: str, **options: Any) -> Future[Answer]:
        """`options` go into the request. A call that fails gives an answer with a problem."""
        config, messages = self._config, [{"role": "user", "content": prompt}]
        body: dict[str, Any] = {
            "model": config.model,
            "messages": messages,
            "max_completion_tokens": config.max_tokens,
        }
        body |= config.model_dump(include={"reasoning_effort"}) | options
        return self._threads.submit(self._answer, body, time.monotonic())

    def _answer(self, body: Mapping[str, Any], asked_at: float) -> Answer:
        text, problem, tokens = self._call(body, asked_at)
        return Answer(
            text and self._without_key(text)[:MAX_REPLY_LENGTH],
            problem and " ".join(self._without_key(problem).split())[:MAX_PROBLEM_LENGTH],
            tokens,
        )

    def _call(self, body: Mapping[str, Any], asked_at: float) -> Answer:
        # Calls that queued through an outage have done their waiting, and do not each sit it out again.
        has_waited, started_at = self._outage_at > max(asked_at, self._answered_at), time.monotonic()
        try:
            response = self._client.post("chat/completions", body, 0 if has_waited else self._config.max_wait)
        except NoAnswer as error:
            return Answer(None, str(error))
        except ErrorAnswer as error:
            problem = f"The endpoint answered {error.status}: {error.body}"
            if not error.is_out_of_time:
                return Answer(None, problem)
            if self._answered_at < started_at:
                self._outage_at = time.monotonic()
            return Answer(
                None,
                f"Waiting would pass {self._table}.max_wait, which is {self._config.max_wait:g} s. {problem}",
            )
        self._answered_at = time.monotonic()
        return self._read(response.decode(errors="replace"))

    def _read(self, response: str) -> Answer:
        try:
            completion = _Completion.model_validate_json(response)
        except ValidationError:
            return Answer(None, f"The response is not a chat completion: {response}")
        choice, tokens = completion.choices[0], (completion.usage or _Usage()).total_tokens or 0
        message, reason = choice.message or _Message(), choice.finish_reason
        if reason == "error" or not (choice.message or reason):
            return Answer(None, f"The endpoint did not finish the reply: {response}", tokens)
        if message.refusal:
            return Answer("", f"The model refused: {message.refusal}", tokens)
        if message.tool_calls:
            calls = (call.function for call in message.tool_calls)
            return Answer(with_calls(message.content or "", calls), None, tokens)
        if not message.content:
            advice = f" Raise {self._table}.max_tokens, or lower {self._table}.reasoning_effort."
            empty = f"The reply is empty (finish reason: {reason})."
            return Answer("", empty + advice if reason == "length" else empty, tokens)
        return Answer(message.content, None, tokens)

    def _without_key(self, text: str) -> str:
        """`text` with the key hidden, in any spelling that a JSON parser would turn back into it."""
        if len(self._key) < MIN_SECRET_LENGTH:
            return text
        spellings = (rf"(?:\\?{re.escape(char)}|\\u(?i:{ord(char):04x}))" for char in self._key)
        return re.sub("".join(spellings), "[key]", text)


def estimated_tokens(text: str) -> float:
    return len(text.encode(errors="replace")) / BYTES_PER_TOKEN
