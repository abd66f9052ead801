"""The host memory that the processes of one node need, and how much they may use."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from ledger import LedgerError
from trainer.config import Config
from trainer.preflight.gpu_memory import TRAINED_BYTES, gigabytes

if TYPE_CHECKING:
    from trainer.preflight.model_size import ModelSize

# Allowances for a process with its libraries, and without the policy.
_GPU_RANK, _CPU_RANK, _WORKER, _APPWORLD_SERVER = 4e9, 1e9, 0.5e9, 0.3e9
_CGROUP_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # of versions 2 and 1


def host_needs(config: Config, model: "ModelSize", ranks: int, on_gpu: bool) -> float:
    """One rank trains without FSDP, and several with it."""
    workers = 0 if config.environment.ray else config.environment.workers
    processes = ranks * ((_GPU_RANK if on_gpu else _CPU_RANK) + workers * _WORKER)
    processes += _appworld_servers(config) * _APPWORLD_SERVER
    if not on_gpu:
        reference = model.parameters if config.grpo.kl_weight and not config.lora else 0
        frozen = model.parameters - (0 if config.lora else model.trained_parameters)
        return processes + 4 * (frozen + reference) + TRAINED_BYTES * model.trained_parameters
    # The ranks share the pages of the model's file. A checkpoint passes through the first rank alone, and
    # its largest part is Adam's two moments.
    return processes + model.stored_bytes + 8 * model.trained_parameters


def memory_limit(root: Path = Path("/")) -> tuple[int, str]:
    """The tightest limit in bytes, and who sets it."""
    limits = [(psutil.virtual_memory().total, "this machine has")]
    limits += [(limit, "SLURM grants this job") for limit in _slurm_limits()]
    limits += [(limit, "this process's cgroup allows") for limit in _cgroup_limits(root)]
    return min(limits, key=lambda each: each[0])


def require_host_memory(config: Config, model: "ModelSize", ranks: int, on_gpu: bool) -> str:
    needed, (limit, source) = host_needs(config, model, ranks, on_gpu), memory_limit()
    who = "One process needs" if ranks == 1 else f"{ranks} processes need"
    detail = f"{who} about {gigabytes(needed)}, and {source} {gigabytes(limit)}."
    if needed > limit:
        key = "grpo.tasks_per_step" if _appworld_servers(config) else "environment.workers"
        raise LedgerError(f"{detail} Ask for more (sbatch --mem=0), or lower {key}.")
    return detail


def _appworld_servers(config: Config) -> int:
    """Each live episode has one. Under Ray they may be on other machines."""
    if config.environment.name != "appworld" or config.environment.ray:
        return 0
    return config.grpo.tasks_per_step * config.grpo.group_size


def _slurm_limits() -> Iterator[int]:
    """SLURM counts in MiB, and 0 is all of the node's memory."""

    def number(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    grants = [
        number("MEM_PER_NODE"),
        number("MEM_PER_CPU") * number("CPUS_ON_NODE"),
        number("MEM_PER_GPU") * number("GPUS_ON_NODE"),
    ]
    return (grant * 2**20 for grant in grants if grant)


def _cgroup_limits(root: Path) -> Iterator[int]:
    """A limit on any ancestor binds too. In a container, the top of the mount is the container's own."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        if name := _CGROUP_FILES.get(controller):
            own = Path(path.lstrip("/"))
            for group in [own, *own.parents]:
                limit = _read(root / "sys/fs/cgroup" / controller / group / name).strip()
                if limit.isdecimal():
                    yield int(limit)


def _read(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
