"""`trainer run --check`: try all that a run needs, and write nothing to it."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, NamedTuple

from ledger import CachedEmbedder, LedgerError, Reader, Run, read_bank, run_exists
from ledger.common.text import counted
from trainer.config import Config
from trainer.config.record import require_resumable, start_of
from trainer.environments.pool import EnvironmentFault, EnvironmentPool
from trainer.models.conversation import Conversation
from trainer.models.prompts import Scene, Tokenizer
from trainer.models.room import Room
from trainer.preflight.disk import require_disk
from trainer.preflight.driver import driver_cuda, require_suitable_driver
from trainer.preflight.findings import CheckFinding
from trainer.preflight.gpu_memory import Gpus, fewest_ranks, require_gpu_memory
from trainer.preflight.host_memory import require_host_memory
from trainer.reflection import load_teacher, try_reflector
from trainer.runtime.installation import packages_for
from trainer.types import Opening, Trajectory

if TYPE_CHECKING:
    from trainer.preflight.model_size import ModelSize


class _Blocked(Exception):
    """A part cannot be tried, as one that it needs is missing."""


class _Model(NamedTuple):
    folder: str
    size: "ModelSize"
    tokenizer: Tokenizer


def check(config: Config, out: Run | None) -> list[CheckFinding]:
    with ExitStack() as stack:
        parts = _Parts(config, out, stack)
        tries = {"packages": parts.packages, "environment": parts.environment, "ledger": parts.ledger}
        tries |= {"policy": parts.policy, "prompt": parts.prompt, "engine": parts.engine, "disk": parts.disk}
        if config.has_library:
            tries |= {"embedder": parts.embedder, "reflection": parts.reflection}
            tries |= {"bank": parts.bank} if config.bank else {}
            tries |= {"skills": parts.skills} if config.bank or (out and _is_a_run(out)) else {}
        # Last, so that the embedder and a local reflector have taken their part of the GPU.
        tries |= {"GPU memory": parts.gpu_memory, "host memory": parts.host_memory}
        return [_finding(name, attempt) for name, attempt in tries.items()]


def _finding(part: str, attempt: Callable[[], str]) -> CheckFinding:
    try:
        return CheckFinding(part, "ok", attempt())
    except _Blocked as error:
        return CheckFinding(part, "not tried", f"It needs {error}.")
    except (LedgerError, EnvironmentFault, OSError) as error:
        return CheckFinding(part, "failed", str(error))


def _is_a_run(out: Run) -> bool:
    try:
        return run_exists(out)
    except LedgerError:  # the part "ledger" says why
        return False


def _nodes() -> int:
    return int(os.environ.get("SLURM_NNODES", 1))


def _visible_gpus() -> Gpus | None:
    """The other nodes of a SLURM job are taken to be like this one."""
    import torch

    if not (count := torch.cuda.device_count()):
        return None
    try:
        smallest = min(torch.cuda.get_device_properties(index).total_memory for index in range(count))
    except RuntimeError as error:  # torch counts GPUs without starting CUDA
        raise LedgerError(f"CUDA does not start: {error}") from None
    return Gpus(count * _nodes(), smallest, torch.cuda.max_memory_allocated())


class _Parts:
    def __init__(self, config: Config, out: Run | None, stack: ExitStack) -> None:
        self._config, self._out, self._stack = config, out, stack
        self._opening: Opening | None = None
        self._model: _Model | None = None
        self._embedder: CachedEmbedder | None = None

    def packages(self) -> str:
        versions = packages_for(self._config).items()
        return ", ".join(f"{name.removeprefix('packages.')} {version}" for name, version in versions)

    def environment(self) -> str:
        config = self._config
        splits = list(dict.fromkeys([*config.splits, *config.final_evaluation.splits]))
        with EnvironmentPool(config.environment) as pool:
            tasks = {split: pool.tasks(split) for split in splits}
            [handle] = pool.open(tasks[splits[0]][:1])
            self._opening = handle.opening.result()
            if config.policy.legal_replies:
                pool.require("legal_replies", "policy.legal_replies")
            notes = pool.notes(splits[:1])
        facts = [f"{split}: {counted(len(each), 'task')}" for split, each in tasks.items()]
        plain = {name: note for name, note in notes.items() if not isinstance(note, list | dict)}
        facts += (f"{name.removeprefix(f'splits.{splits[0]}.')}: {note}" for name, note in plain.items())
        return "; ".join(facts)

    def ledger(self) -> str:
        if self._out is None:
            raise _Blocked("--out")
        start_of(self._config)
        step = require_resumable(self._config, self._out)
        return "A new run." if step is None else f"The run is at step {step}, and these settings are its own."

    def policy(self) -> str:
        self._require_packages()
        from trainer.engines.cached import engine_for
        from trainer.models.policy import freeze, load_model, load_tokenizer, prepare_torch, starting_model
        from trainer.preflight.model_size import size_of

        prepare_torch(self._config)
        name = starting_model(self._config, Path(self._stack.enter_context(TemporaryDirectory())))
        tokenizer = load_tokenizer(name)
        # In the type that they are stored in, weights are mapped from their file and not read.
        model = load_model(name, "auto")
        freeze(model, self._config.policy.frozen_layers)
        if not self._config.vllm:
            engine_for(model, (), self._config.policy)
        size = size_of(model, self._config.lora)
        self._model = _Model(name, size, tokenizer)
        counts = f"{size.parameters:,} parameters, {size.trained_parameters:,} trained"
        return f"{self._config.policy.model}: {counts}"

    def prompt(self) -> str:
        if not (self._model and self._opening):
            raise _Blocked("the policy and the environment")
        scene, policy = Scene(Trajectory(self._opening, ())), self._config.policy
        tokens = Conversation(self._model.tokenizer, policy).prompt(scene)
        return f"A first turn takes {len(tokens):,} of {policy.max_prompt_tokens:,} tokens, before any skill."

    def engine(self) -> str:
        self._require_packages()
        import torch

        vllm, policy, gpus = self._config.vllm, self._config.policy, torch.cuda.device_count()
        # Without a GPU that it can use, torch would train on the CPU and say nothing.
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
        driver = driver_cuda() if (vllm or torch.version.cuda) and not hidden else None
        suits = f" {require_suitable_driver(torch.version.cuda, driver)}" if driver else ""
        if vllm and not gpus:
            raise LedgerError("Training with vLLM needs a GPU, and none is visible. Or: --set vllm=false")
        if vllm and vllm.mode == "server":
            from trainer.engines.vllm_server import require_server

            require_server(vllm.model_copy(update={"timeout": min(vllm.timeout, 10)}), policy.context)
        return f"{f'vLLM ({vllm.mode})' if vllm else 'transformers'}, {counted(gpus, 'GPU')}.{suits}"

    def gpu_memory(self) -> str:
        size = self._size()
        if gpus := _visible_gpus():
            return require_gpu_memory(self._config, size, gpus)
        if self._config.vllm:
            raise _Blocked("a GPU")
        return "Training is on the CPU, and takes none."

    def host_memory(self) -> str:
        size, gpus = self._size(), _visible_gpus()
        sharded = gpus and fewest_ranks(self._config, size, gpus) != 1
        ranks = gpus.number // _nodes() if gpus and sharded else 1
        return require_host_memory(self._config, size, ranks, on_gpu=gpus is not None)

    def disk(self) -> str:
        return require_disk(self._config.checkpoints, self._out, self._size().trained_parameters)

    def embedder(self) -> str:
        self._require_packages()
        self._config.ledger.for_embedder(self._config.embedder)
        self._embedder = CachedEmbedder(self._config.embedder)  # kept, as in a run, to count on the GPU
        [vector] = self._embedder.embed(["Any text loads the embedder."])
        return f"{self._config.embedder}: {len(vector)} dimensions"

    def reflection(self) -> str:
        self._require_packages()
        config = self._config.reflection
        if not (self._model or config.reflector or config.model):
            raise _Blocked("the policy, which is its own reflector")
        load_teacher(self._config, self._model.folder if self._model else "")
        return try_reflector(self._config) if config.endpoint else f"{self._config.teacher} is loaded."

    def bank(self) -> str:
        assert self._config.bank
        return counted(len(read_bank(self._config.bank).whole()), "skill")

    def skills(self) -> str:
        """Those that the run has, and before its first step those of the bank."""
        if not (self._model and self._opening):
            raise _Blocked("the policy and the environment")
        skills, step = {}, 0
        if self._out and run_exists(self._out):
            with Reader(self._out) as reader:
                skills, step = dict(reader.adviser(reader.step).view.texts), reader.step
        if self._config.bank and not step:
            try:
                skills |= {
                    each.id or each.text.title: each.text for each in read_bank(self._config.bank).whole()
                }
            except LedgerError:
                raise _Blocked("the bank") from None
        room = Room(self._model.tokenizer, self._config.policy, self._opening)
        if objection := room.objection(skills):
            raise LedgerError(objection)
        return f"A first turn has room for {room.tokens:,} tokens of skills, and none is longer than that."

    def _size(self) -> "ModelSize":
        if not self._model:
            raise _Blocked("the policy")
        return self._model.size

    def _require_packages(self) -> None:
        try:
            packages_for(self._config, samples=False)
        except LedgerError:
            raise _Blocked("the packages") from None
