"""Sampling with the policy itself, from a cache for each episode, so that no token is computed twice.

Episodes differ in length, both in what is cached and in what is new. Their new tokens are therefore packed
into one row with no padding, and attention is computed for each episode apart.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, chain
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence
from transformers import AttentionInterface

from ledger import LedgerError
from trainer.config import PolicyConfig
from trainer.engines.transformers import TransformersEngine, evaluating, sample
from trainer.engines.types import Engine, Prompt
from trainer.runtime.threads import completed
from trainer.types import TokenTurn

_ATTENTION = "packed_episodes"
_LAYERS = {"full_attention", "sliding_attention"}
_GROWTH = 256
"""Tokens of room that a cache gains at a time."""
# Not cuDNN's kernel, which is planned anew for every length.
_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class _Cache:
    """The keys and values of `tokens`, stacked, for each layer."""

    def __init__(self) -> None:
        self.tokens: list[int] = []
        self.layers: dict[int, torch.Tensor] = {}

    def write(self, layer: int, start: int, states: torch.Tensor) -> torch.Tensor:
        """Returns all that the layer then holds."""
        end, held = start + states.size(2), self.layers.get(layer)
        if held is None or held.size(2) < end:
            self.layers[layer] = states.new_empty(*states.shape[:2], end + _GROWTH, states.size(3))
            if held is not None:
                self.layers[layer][:, :, :start] = held[:, :, :start]
        self.layers[layer][:, :, start:end] = states
        return self.layers[layer][:, :, :end]


class _Segment:
    """One episode's part of a forward pass. What comes before `start` is in its cache, or its neighbour's."""

    def __init__(self, cache: _Cache, tokens: list[int], neighbour: _Cache | None) -> None:
        self._cache, self._source = cache, cache if cache.tokens else neighbour or cache
        self.start = _shared(self._source.tokens, tokens[:-1])
        self.new, cache.tokens = tokens[self.start :], tokens
        self._masks: dict[int | None, torch.Tensor] = {}

    def attend(
        self, layer: int, query: torch.Tensor, states: torch.Tensor, scale: float | None, window: int | None
    ) -> torch.Tensor:
        if self._source is not self._cache:
            self._cache.write(layer, 0, self._source.layers[layer][:, :, : self.start])
        keys, values = self._cache.write(layer, self.start, states)[:, None]
        # Heads that share their keys are treated as further queries of one head.
        grouped = query.reshape(1, keys.size(1), -1, query.size(-1))
        if window not in self._masks:
            self._masks[window] = self._mask(window, grouped)
        output = scaled_dot_product_attention(grouped, keys, values, self._masks[window], scale=scale)
        return output.reshape(query.shape)

    def _mask(self, window: int | None, grouped: torch.Tensor) -> torch.Tensor:
        places = torch.arange(self.start + len(self.new), device=grouped.device)
        distance = places[self.start :].repeat(grouped.size(2) // len(self.new))[:, None] - places
        hidden = (distance < 0) | (distance >= (window or len(places)))
        return torch.zeros_like(distance, dtype=grouped.dtype).masked_fill(hidden, -torch.inf)


def _shared(these: Sequence[int], those: Sequence[int]) -> int:
    """The length of their common start."""
    differing = (at for at, (this, that) in enumerate(zip(these, those, strict=False)) if this != that)
    return next(differing, min(len(these), len(those)))


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    segments: Sequence[_Segment],
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[torch.Tensor, None]:
    sizes = [len(segment.new) for segment in segments]
    queries, states = query.to(value.dtype).split(sizes, 2), torch.cat([key.to(value.dtype), value])
    outputs = [
        segment.attend(module.layer_idx, own_query, own_states, scaling, sliding_window)
        for segment, own_query, own_states in zip(segments, queries, states.split(sizes, 2), strict=True)
    ]
    return torch.cat(outputs, 2).transpose(1, 2).contiguous(), None


AttentionInterface.register(_ATTENTION, _attention)


class CachedEngine(Engine):
    def __init__(self, model: Any, end_tokens: Collection[int], max_tokens: int) -> None:
        shape = model.config.get_text_config()
        if not (
            model.is_backend_compatible()
            and shape._attn_implementation == "sdpa"
            and not model._is_stateful
            and not hasattr(shape, "v_head_dim")
            and _LAYERS.issuperset(getattr(shape, "layer_types", None) or ())
        ):
            raise LedgerError(
                f"Without vLLM, policy.conversation and policy.legal_replies need a model with ordinary "
                f"attention in every layer, and {shape.model_type} is not one. Add a [vllm] table."
            )
        self._model, self._end_tokens, self._max_tokens = model, set(end_tokens), max_tokens
        self._caches: dict[Hashable, _Cache] = {}

    def submit(self, prompts: Sequence[Prompt], temperature: float) -> list[Future[TokenTurn]]:
        with evaluating(self._model), self._packing():
            replies = self._replies(prompts, temperature)
        return [
            completed(TokenTurn(each.tokens, reply)) for each, reply in zip(prompts, replies, strict=True)
        ]

    def forget(self, episode: Hashable) -> None:
        self._caches.pop(episode, None)

    def refresh(self) -> None:
        self._caches.clear()

    def _replies(self, prompts: Sequence[Prompt], temperature: float) -> list[list[int]]:
        caches = [self._cache_of(prompt.episode) for prompt in prompts]
        draws = [np.random.default_rng(prompt.seed) for prompt in prompts]
        replies: list[list[int]] = [[] for _ in prompts]
        live = list(range(len(prompts)))
        while live:
            logits = self._logits([(caches[at], prompts[at].tokens + replies[at]) for at in live])
            drawn = torch.tensor([draws[at].random() for at in live], device=logits.device)
            tokens = _sample_allowed(logits, [prompts[at].allowed for at in live], drawn, temperature)
            for at, token in zip(live, tokens.tolist(), strict=True):
                replies[at].append(token)
            live = [at for at in live if not (prompts[at].allowed or self._has_ended(replies[at]))]
        return replies

    def _cache_of(self, episode: Hashable) -> _Cache:
        return _Cache() if episode is None else self._caches.setdefault(episode, _Cache())

    def _has_ended(self, reply: Sequence[int]) -> bool:
        return reply[-1] in self._end_tokens or len(reply) == self._max_tokens

    def _logits(self, episodes: Sequence[tuple[_Cache, list[int]]]) -> torch.Tensor:
        """For each episode, those of the token that follows these tokens."""
        neighbours = [None, *(cache for cache, _ in episodes)]
        segments = [_Segment(*each, before) for each, before in zip(episodes, neighbours, strict=False)]
        on_device = partial(torch.tensor, device=self._model.device)
        places = (range(each.start, each.start + len(each.new)) for each in segments)
        output = self._model(
            input_ids=on_device([[token for each in segments for token in each.new]]),
            position_ids=on_device([list(chain(*places))]),
            logits_to_keep=on_device(list(accumulate(len(each.new) for each in segments))) - 1,
            use_cache=False,
            segments=segments,
        )
        logits: torch.Tensor = output.logits[0]
        return logits

    @contextmanager
    def _packing(self) -> Iterator[None]:
        self._model.config._attn_implementation = _ATTENTION
        try:
            with sdpa_kernel(_KERNELS):
                yield
        finally:
            self._model.config._attn_implementation = "sdpa"


def _sample_allowed(
    logits: torch.Tensor, allowed: Sequence[Sequence[int]], draws: torch.Tensor, temperature: float
) -> torch.Tensor:
    if not any(allowed):
        return sample(logits, draws, temperature)
    tokens = pad_sequence([torch.tensor(each) for each in allowed], True, -1).to(logits.device)
    scores = logits.gather(1, tokens.clamp(min=0)).masked_fill(tokens < 0, -torch.inf)
    return tokens.gather(1, sample(scores, draws, temperature)[:, None])[:, 0]


def engine_for(model: Any, end_tokens: Collection[int], config: PolicyConfig) -> Engine:
    """Padded batches suit long replies to prompts that are new at every turn, and any kind of model."""
    engine = CachedEngine if config.caches_episodes else TransformersEngine
    return engine(model, end_tokens, config.max_reply_tokens)
