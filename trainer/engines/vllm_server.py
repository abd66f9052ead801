"""A vLLM server, through TRL's client. Each rank samples on its own, and the first sends the weights."""

import math
import re
import sys
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from trl.generation.vllm_client import VLLMClient
from trl.generation.vllm_generation import VLLMGeneration
from urllib3 import Retry

from ledger import Halted
from trainer.config.vllm import VllmConfig
from trainer.engines.types import Engine, Prompt
from trainer.engines.vllm_common import Sampling, halting
from trainer.runtime.threads import DaemonPool
from trainer.types import TokenTurn


def require_server(config: VllmConfig, context: int) -> None:
    """TRL would poll a wrong address for ever, and only warns of log-probabilities that bias the loss."""
    with halting("The server at vllm.server_url does not answer as vLLM does."):
        _await_health(config)
        response = requests.get(
            f"{config.server_url}/server_info", {"config_format": "json"}, timeout=config.timeout
        )
        if response.status_code == 404:
            raise Halted("Start the vLLM server again with VLLM_SERVER_DEV_MODE=1, which takes weights.")
        response.raise_for_status()
        server = response.json()["vllm_config"]
        met = {
            "--logprobs-mode processed_logprobs": (
                server["model_config"]["logprobs_mode"] == "processed_logprobs"
            ),
            f"--max-model-len {context}": server["model_config"]["max_model_len"] >= context,
            """--weight-transfer-config '{"backend": "nccl"}'""": server["weight_transfer_config"],
        }
    if missing := [flag for flag in met if not met[flag]]:
        raise Halted(f"Start the vLLM server again with {' '.join(missing)}")


def _await_health(config: VllmConfig) -> None:
    deadline, announced = time.monotonic() + config.timeout, False
    while True:
        try:
            return requests.get(f"{config.server_url}/health", timeout=config.timeout).raise_for_status()
        except requests.ConnectionError:
            if (left := deadline - time.monotonic()) <= 0:
                raise Halted(
                    f"Nothing answered at vllm.server_url within {config.timeout:g} s. Start `vllm serve`."
                ) from None
        if not announced:
            announced = True
            print("Waiting for the vLLM server.", file=sys.stderr)
        time.sleep(min(left, 1))


class ServerEngine(Engine):
    """One request for each prompt, since a request has one seed and answers only when all of it is done."""

    def __init__(self, generation: VLLMGeneration, sampling: Sampling, config: VllmConfig) -> None:
        self._generation, self._sampling = generation, sampling
        with halting("Cannot reach the vLLM server."):
            self._client = VLLMClient(config.server_url)
        _bound(self._client.session, config, retries=2)
        if generation.accelerator.is_main_process:
            # A repeated request for weights would wait for a broadcast that is over.
            _bound(generation.vllm_client.session, config, retries=0)
        self._failure: Halted | None = None
        self._threads = DaemonPool(config.connections)

    def submit(self, prompts: Sequence[Prompt], temperature: float) -> list[Future[TokenTurn]]:
        return [self._threads.submit(self._reply, prompt, temperature) for prompt in prompts]

    def refresh(self) -> None:
        # The ranks share the server: none may sample while its weights change.
        accelerator = self._generation.accelerator
        accelerator.wait_for_everyone()
        with halting("The vLLM server did not take the policy's weights."):
            self._generation.sync_weights()
            if accelerator.is_main_process:
                # TRL's own reset fails, unnoticed, while any other client's request runs.
                url = f"{self._client.base_url}/reset_prefix_cache?reset_running_requests=true"
                self._client.session.post(url).raise_for_status()
        accelerator.wait_for_everyone()

    def cache_hits(self) -> int:
        with halting("Cannot read the vLLM server's metrics."):
            metrics = self._client.session.get(f"{self._client.base_url}/metrics")
            metrics.raise_for_status()
        counts = re.findall(r"^vllm:prefix_cache_hits_total\b.* (\S+)$", metrics.text, re.MULTILINE)
        return round(sum(map(float, counts)))

    def close(self) -> None:
        self._failure = Halted("The vLLM engine is closed.")
        self._client.session.close()

    def _reply(self, prompt: Prompt, temperature: float) -> TokenTurn:
        if self._failure:  # or each queued request would wait out its own timeout
            raise self._failure
        try:
            return self._sample(prompt, temperature)
        except Halted as failure:
            self._failure = failure
            raise

    def _sample(self, prompt: Prompt, temperature: float) -> TokenTurn:
        with halting("The vLLM server failed while sampling."):
            parameters = self._sampling.parameters(prompt, temperature)
            output: dict[str, Any] = self._client.generate([prompt.tokens], generation_kwargs=parameters)
            [tokens], [places] = output["completion_ids"], output["logprobs"]
            if not tokens or len(tokens) != len(places):
                raise ValueError(f"A reply has {len(tokens)} tokens and {len(places)} log-probabilities.")
            return TokenTurn(prompt.tokens, tokens, [math.nan if each is None else each for [each] in places])


def _bound(session: Any, config: VllmConfig, retries: int) -> None:
    """TRL's client has no time limit, and retries a dead server for a minute."""
    retry = Retry(retries, allowed_methods=None, status_forcelist=[502, 503], raise_on_status=False)
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=config.connections, max_retries=retry))
    session.request = partial(session.request, timeout=config.timeout)
