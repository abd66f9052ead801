"""`trainer check-gpu`: try this machine on a tiny model, with no download, in under 10 minutes."""

import json
import socket
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from trainer.preflight.findings import CheckFinding, findings_as_text
from trainer.preflight.isolation import run_isolated
from trainer.preflight.machine import anonymous, installed, machine_facts

# Seconds from the start by which each part must end. Time that one does not use goes to the next.
_DEADLINES = {"cuda": 60, "bf16": 100, "resume": 250, "fsdp": 400, "vllm": 570}
_DETAIL_LENGTH = 400
GPU_COUNT_FILE = "gpus.txt"
# As launch/fsdp.yaml, which is not installed with the package.
FSDP_LAUNCH = {
    "compute_environment": "LOCAL_MACHINE",
    "distributed_type": "FSDP",
    "mixed_precision": "bf16",
    "num_machines": 1,
    "fsdp_config": {
        "fsdp_version": 2,
        "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP",
        "fsdp_reshard_after_forward": True,
        "fsdp_state_dict_type": "FULL_STATE_DICT",
        "fsdp_cpu_ram_efficient_loading": False,
    },
}


@dataclass(frozen=True)
class GpuReport:
    machine: dict[str, str]
    findings: list[CheckFinding]
    seconds: dict[str, float]


def check() -> GpuReport:
    start = time.monotonic()
    report = GpuReport(machine_facts(), [], {})
    with TemporaryDirectory() as name:
        folder = Path(name)
        for part, deadline in _DEADLINES.items():
            gpus = _working_gpus(folder)
            if need := _unmet_need(part, gpus):
                report.findings.append(CheckFinding(part, "not tried", f"It needs {need}."))
                continue
            print(f"Checking {part}.", file=sys.stderr)
            module, began = f"trainer.preflight.probes.{part}", time.monotonic()
            command = fsdp_command(module, gpus, folder) if part == "fsdp" else [sys.executable, "-m", module]
            for finding in run_isolated(part, command, folder / part, start + deadline - began):
                report.findings.append(replace(finding, detail=anonymous(finding.detail)[:_DETAIL_LENGTH]))
            report.seconds[part] = round(time.monotonic() - began, 1)
    return report


def describe(report: GpuReport) -> str:
    times = ", ".join(f"{part} {seconds:.0f}" for part, seconds in report.seconds.items())
    facts = [f"{name:14}{value}" for name, value in (report.machine | {"seconds": times or "0"}).items()]
    return "\n".join(["```", "trainer check-gpu", "", *facts, "", findings_as_text(report.findings), "```"])


def fsdp_command(module: str, ranks: int, folder: Path) -> Sequence[str]:
    file = folder / "fsdp.json"
    file.write_text(json.dumps(FSDP_LAUNCH | {"num_processes": ranks}))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launch = [sys.executable, "-m", "accelerate.commands.launch", f"--config_file={file}"]
    return [*launch, f"--main_process_port={port}", "--module", module]


def _working_gpus(folder: Path) -> int:
    file = folder / "cuda" / GPU_COUNT_FILE
    return int(file.read_text()) if file.exists() else 0


def _unmet_need(part: str, gpus: int) -> str | None:
    if part == "vllm" and not installed("vllm"):
        return "vLLM, which is not installed"
    return "a GPU that works" if part in ("bf16", "fsdp", "vllm") and not gpus else None
