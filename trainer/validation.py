"""Every few steps, the policy plays the same tasks with all its selected skills and with none."""

import random
from typing import get_args

from ledger import Ledger, LedgerError
from ledger.events import Mode
from trainer.config import Config
from trainer.environments.pool import EnvironmentPool
from trainer.seeds import seed_for
from trainer.types import Task


def validation_plays(config: Config, pool: EnvironmentPool) -> list[tuple[Task, Mode]]:
    """The episodes of one validation. They are the same at every step, so that steps can be compared."""
    if (validation := config.validation) is None:
        return []
    tasks = list(pool.tasks(validation.split))
    if not tasks:
        raise LedgerError(f"The environment has no tasks in validation.split {validation.split!r}.")
    if validation.tasks and validation.tasks < len(tasks):
        tasks = random.Random(seed_for(config.seed, "validation")).sample(tasks, validation.tasks)
    return [(task, mode) for task in tasks for mode in get_args(Mode) for _ in range(validation.repeats)]


def validation_is_due(config: Config, ledger: Ledger) -> bool:
    """Whether the last closed step is one to validate, and has no results yet."""
    if (validation := config.validation) is None:
        return False
    scheduled = ledger.step % validation.every == 0 or ledger.step == config.steps
    return scheduled and not ledger.is_evaluated(validation.split)
