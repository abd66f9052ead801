"""`trainer check-vllm`, in colocate mode on the demo's model."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from trainer.config import load_config
from trainer.preflight.check_vllm import check_vllm
from trainer.preflight.findings import CheckFinding
from trainer.preflight.isolation import serve
from trainer.recipes.policy import warm_up


def probe(folder: Path) -> Iterator[CheckFinding]:
    warm_up(folder / "start", seed=0, updates=20)
    keys = [f"policy.model={folder / 'start'}", "policy.max_prompt_tokens=1024", "vllm.mode=colocate"]
    for finding in check_vllm(load_config("demo", [*keys, "policy.bf16=true"])):
        yield replace(finding, part=f"vllm {finding.part}")


if __name__ == "__main__":
    serve("vllm", probe)
