"""Sampling with the policy itself, one batch at a time."""

from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from trainer.engines.types import Engine, Prompt
from trainer.runtime.threads import completed
from trainer.types import TokenTurn


class TransformersEngine(Engine):
    """Not `generate`, which draws a batch from one stream and applies the model's own penalties."""

    def __init__(self, model: Any, end_tokens: Collection[int], max_tokens: int) -> None:
        self._model, self._end_tokens, self._max_tokens = model, set(end_tokens), max_tokens

    def submit(self, prompts: Sequence[Prompt], temperature: float) -> list[Future[TokenTurn]]:
        with evaluating(self._model):
            replies = self._replies(prompts, temperature) if prompts else []
        return [
            completed(TokenTurn(each.tokens, reply)) for each, reply in zip(prompts, replies, strict=True)
        ]

    def _replies(self, prompts: Sequence[Prompt], temperature: float) -> list[list[int]]:
        device = self._model.device
        rows = [torch.tensor(prompt.tokens) for prompt in prompts]
        ids, mask = (
            pad_sequence(each, batch_first=True, padding_side="left").to(device)
            for each in (rows, [torch.ones_like(row) for row in rows])
        )
        draws = np.array([np.random.default_rng(prompt.seed).random(self._max_tokens) for prompt in prompts])
        replies: list[list[int]] = [[] for _ in prompts]
        live, cache = list(range(len(prompts))), None
        for place in range(self._max_tokens):
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.size(1) :]
            output = self._model(
                input_ids=ids,
                attention_mask=mask,
                position_ids=positions,
                past_key_values=cache,
                use_cache=self._max_tokens > 1,
                logits_to_keep=1,
            )
            tokens = sample(
                output.logits[:, -1], torch.tensor(draws[live, place], device=device), temperature
            )
            for row, token in zip(live, tokens.tolist(), strict=True):
                replies[row].append(token)
            going = [at for at, row in enumerate(live) if replies[row][-1] not in self._end_tokens]
            if not going or place + 1 == self._max_tokens:
                break
            cache = output.past_key_values
            if len(going) < len(live):
                cache.reorder_cache(torch.tensor(going, device=device))
            live, ids = [live[at] for at in going], tokens[going, None]
            mask = torch.cat([mask[going], torch.ones_like(ids)], dim=1)
        return replies


@contextmanager
def evaluating(model: Any) -> Iterator[None]:
    training = model.training
    try:
        model.eval()
        with torch.no_grad():
            yield
    finally:
        model.train(training)


def sample(logits: torch.Tensor, draws: torch.Tensor, temperature: float) -> torch.Tensor:
    """For each row, the token at which the cumulative probability passes the row's draw."""
    if not temperature:
        return logits.argmax(-1)
    cumulative = torch.softmax(logits.double() / temperature, dim=-1).cumsum(-1)
    tokens = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:], right=True)
    return tokens[:, 0].clamp(max=logits.size(1) - 1)
