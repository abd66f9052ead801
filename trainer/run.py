"""Starting or resuming a run: the cheap checks first, the models last."""

import os
import signal
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version

from pydantic import JsonValue

from ledger import Halted, Ledger, LedgerError
from ledger.storage.location import Run
from trainer.config import Config
from trainer.environments.pool import EnvironmentPool
from trainer.preemption import Preempted, Preemption
from trainer.validation import validation_is_due, validation_plays


class Requeue(Halted):
    exit_status = 128 + signal.SIGTERM


@dataclass(frozen=True)
class Trained:
    steps: int
    checkpoint: str
    head: str


def train(config: Config, out: Run) -> Trained:
    """Train up to `config.steps`, from the run's last checkpoint if it has one."""
    with Preemption() as preemption:
        try:
            return _train(config, out, preemption)
        except Preempted:
            raise Requeue(
                "Stopped by SIGTERM, with the last whole step saved. Give the same command again."
            ) from None


def _train(config: Config, out: Run, preemption: Preemption) -> Trained:
    versions = _check_installation(config)
    from trainer.checkpoints import Checkpoints

    environment = config.environment
    with ExitStack() as stack:
        with preemption.interruptible():
            pool = stack.enter_context(
                EnvironmentPool(environment.import_path, environment.options, environment.workers)
            )
            if not (tasks := pool.tasks(environment.split)):
                raise LedgerError(f"The environment has no tasks in the split {environment.split!r}.")
            validation = validation_plays(config, pool)
        ledger = stack.enter_context(_open(config, out, versions))
        checkpoints = Checkpoints(ledger, config.checkpoints)
        if checkpoints.newest()[0] < config.steps or validation_is_due(config, ledger):
            try:
                checkpoint = checkpoints.resume()
                with preemption.interruptible():
                    from trainer.training import Training

                    training = Training(config, ledger, pool, tasks, validation, checkpoints, preemption)
                training.run(checkpoint)
            except BaseException:
                print(f"Head: {ledger.head}", file=sys.stderr)
                raise
        return Trained(checkpoints.last_step, str(checkpoints.path(checkpoints.last_step)), ledger.head)


def _open(config: Config, out: Run, versions: dict[str, JsonValue]) -> Ledger:
    fixed, free = config.for_the_record()
    return Ledger(
        out,
        embedder=config.embedder,
        rules=config.rules,
        settings=config.ledger,
        seed=config.seed,
        config=fixed,
        notes=free | versions,
    )


def _check_installation(config: Config) -> dict[str, JsonValue]:
    """The versions of the packages that the run needs."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise LedgerError("Training runs in one process. Start it without accelerate or torchrun.")
    needed = dict.fromkeys(["torch", "transformers", "trl", "peft", "sentence-transformers"], "train")
    if config.vllm:
        needed["vllm"] = "vllm"
    versions: dict[str, JsonValue] = {}
    for name, extra in needed.items():
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            raise LedgerError(
                f"{name} is not installed. Install skill-ledger with its {extra} extra."
            ) from None
    return versions
