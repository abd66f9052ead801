"""vLLM in this process. It works only while `wait` runs, on every request that has been submitted."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from itertools import count
from typing import Any

from vllm import SamplingParams
from vllm.inputs import tokens_input
from vllm.sampling_params import RequestOutputKind

from trainer.engines.types import Engine, Prompt
from trainer.engines.vllm_common import Sampling, halting
from trainer.types import TokenTurn


class LocalEngine(Engine):
    """`sync` hands the policy's weights to `llm`. `release` frees `llm`, if nothing else owns it."""

    def __init__(
        self,
        llm: Any,
        sampling: Sampling,
        *,
        lora: Any = None,
        sync: Callable[[], None] = lambda: None,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        self._engine, self._sampling, self._lora = llm.llm_engine, sampling, lora
        self._sync, self._release = sync, release
        self._names = map(str, count())
        self._replies: dict[str, Future[TokenTurn]] = {}
        self._cache_hits = 0

    def submit(self, prompts: Sequence[Prompt], temperature: float) -> list[Future[TokenTurn]]:
        with halting("vLLM refused a prompt."):
            return [self._add(prompt, temperature) for prompt in prompts]

    def wait(self, futures: Collection[Future[Any]]) -> None:
        while self._replies and not any(future.done() for future in futures):
            with halting("vLLM failed while sampling."):
                finished = [(output, _turn(output)) for output in self._engine.step()]
            for output, turn in finished:
                self._cache_hits += output.num_cached_tokens or 0
                self._replies.pop(output.request_id).set_result(turn)
        super().wait(futures)

    def refresh(self) -> None:
        with halting("vLLM did not take the policy's weights."):
            self._sync()

    def cache_hits(self) -> int:
        return self._cache_hits

    def close(self) -> None:
        replies, self._replies = self._replies, {}
        self._engine.abort_request(list(replies))
        for reply in replies.values():
            reply.cancel()
        self._release()

    def _add(self, prompt: Prompt, temperature: float) -> Future[TokenTurn]:
        parameters = SamplingParams(
            **self._sampling.parameters(prompt, temperature),
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        name = next(self._names)
        self._engine.add_request(name, tokens_input(prompt.tokens), parameters, lora_request=self._lora)
        self._replies[name] = Future()
        return self._replies[name]


def _turn(output: Any) -> TokenTurn:
    [reply] = output.outputs
    if reply.finish_reason not in ("stop", "length"):
        raise RuntimeError(f"A reply ended in {reply.finish_reason!r}.")
    logprobs = [place[token].logprob for token, place in zip(reply.token_ids, reply.logprobs, strict=True)]
    return TokenTurn(list(output.prompt_token_ids), list(reply.token_ids), logprobs)
