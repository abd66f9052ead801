"""Reflection by a model in this process, held to the reply's schema token by token."""

from collections.abc import Sequence
from typing import Any, cast

import llguidance.hf
import numpy as np
import torch
from llguidance import LLMatcher, LLTokenizer
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    LogitsProcessor,
    LogitsProcessorList,
    TokenizersBackend,
)

from ledger.common.loading import describe
from trainer.config.reflection import ReflectionConfig
from trainer.models.policy import has_bf16
from trainer.models.prompts import encode_message
from trainer.reflection.generator import Generation, GenerationRequest
from trainer.runtime.loading import loading_model

TEMPERATURE = 0.6
MAX_REPLY_TOKENS = 768


class LocalGenerator:
    def __init__(self, config: ReflectionConfig, model: str, bf16: bool) -> None:
        cuda = torch.cuda.is_available()
        with loading_model("reflection.model", model):
            self._tokenizer = cast(
                TokenizersBackend, AutoTokenizer.from_pretrained(model, trust_remote_code=False)
            )
            encode_message(self._tokenizer, "Is there a chat template?")
            self._model: Any = AutoModelForCausalLM.from_pretrained(
                model, dtype=torch.bfloat16 if bf16 and has_bf16() else torch.float32, trust_remote_code=False
            )
            shape = self._model.config.get_text_config()
            self._vocabulary = llguidance.hf.from_tokenizer(self._tokenizer, n_vocab=shape.vocab_size)
        self._model.to("cuda" if cuda else "cpu")
        self._batch_size = config.concurrency
        self._reply_limit = min(config.max_tokens, MAX_REPLY_TOKENS)
        context = getattr(shape, "max_position_embeddings", config.max_prompt_tokens + self._reply_limit)
        self._prompt_limit = min(config.max_prompt_tokens, context - self._reply_limit)

    def generate(self, requests: Sequence[GenerationRequest]) -> list[Generation]:
        starts = range(0, len(requests), self._batch_size)
        batches = (requests[start : start + self._batch_size] for start in starts)
        return [generation for batch in batches for generation in self._batch(batch)]

    def _batch(self, requests: Sequence[GenerationRequest]) -> list[Generation]:
        prompts = [request.prompt(self._fits) for request in requests]
        rows = [encode_message(self._tokenizer, prompt) for prompt in prompts]
        try:
            replies = self._generate(requests, rows)
        except (RuntimeError, IndexError) as error:
            return [Generation(shown, None, f"Generation failed. {describe(error)}", 0) for shown in prompts]
        return [
            Generation(shown, self._vocabulary.decode_str(reply), None, len(row) + len(reply))
            for shown, row, reply in zip(prompts, rows, replies, strict=True)
        ]

    def _fits(self, prompt: str) -> bool:
        return len(encode_message(self._tokenizer, prompt)) <= self._prompt_limit

    def _generate(self, requests: Sequence[GenerationRequest], rows: Sequence[list[int]]) -> list[list[int]]:
        width, end = max(map(len, rows)), self._vocabulary.eos_token
        ids = [[end] * (width - len(row)) + row for row in rows]
        mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        samplers = [_SchemaSampler(self._vocabulary, request) for request in requests]
        self._model.generate(
            input_ids=torch.tensor(ids, device=self._model.device),
            attention_mask=torch.tensor(mask, device=self._model.device),
            logits_processor=LogitsProcessorList([_ForceSampled(samplers)]),
            do_sample=False,
            num_beams=1,
            max_new_tokens=self._reply_limit,
            eos_token_id=end,
            pad_token_id=end,
        )
        return [sampler.tokens for sampler in samplers]


class _SchemaSampler:
    """Samples one reply within the schema, from a generator of its own."""

    def __init__(self, vocabulary: LLTokenizer, request: GenerationRequest) -> None:
        grammar = LLMatcher.grammar_from_json_schema(
            request.tight_schema,
            defaults={"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
        )
        self._matcher = LLMatcher(vocabulary, grammar, log_level=0)
        self._random = np.random.default_rng(request.seed % 2**64)
        self._end = vocabulary.eos_token
        self.tokens: list[int] = []

    def next_token(self, logits: torch.Tensor) -> int:
        if self._matcher.is_stopped():
            return self._end
        allowed = np.flatnonzero(np.frombuffer(self._matcher.compute_logit_bias(), dtype=np.uint8))
        scores = logits.numpy()[allowed] / TEMPERATURE
        token = int(allowed[np.argmax(scores + self._random.gumbel(size=len(allowed)))])
        if self._matcher.consume_token(token):
            self.tokens.append(token)
        return token


class _ForceSampled(LogitsProcessor):
    """Leaves greedy decoding one choice a row: the token that the row's sampler sampled."""

    def __init__(self, samplers: Sequence[_SchemaSampler]) -> None:
        self._samplers = samplers

    def __call__(self, input_ids: torch.LongTensor, scores: torch.FloatTensor) -> torch.FloatTensor:
        tokens = [sampler.next_token(row) for sampler, row in zip(self._samplers, scores.cpu(), strict=True)]
        forced = torch.full_like(scores, -torch.inf)
        forced[range(len(tokens)), tokens] = 0
        return cast(torch.FloatTensor, forced)
