"""A short run of the demo that stops and resumes, against one that is left alone."""

from collections.abc import Iterator
from pathlib import Path

import torch

from trainer.config import load_config
from trainer.models.policy import has_bf16
from trainer.preflight.findings import CheckFinding
from trainer.preflight.isolation import serve
from trainer.preflight.probes.weights import resumed_alike, saved_weights
from trainer.recipes.policy import warm_up
from trainer.run import train

_STEPS = 4
# Plain GRPO needs no embedder. With ten turns chance wins some episodes, so that there is a gradient.
_KEYS = ("method=grpo", "validation=false", "grpo.tasks_per_step=3", "environment.options.turns=10")
# As in the paper's presets, and unlike in the demo.
_LIKE_A_LARGE_RUN = ("grpo.gradient_checkpointing=true", "policy.max_reply_tokens=2", "policy.bf16=true")


def probe(folder: Path) -> Iterator[CheckFinding]:
    torch.set_num_threads(1)
    torch.use_deterministic_algorithms(True, warn_only=True)
    start = folder / "start"
    warm_up(start, seed=0, updates=20)

    def trained(run: str, steps: int) -> torch.Tensor:
        keys = [*_KEYS, *_LIKE_A_LARGE_RUN, f"policy.model={start}", f"steps={steps}"]
        return saved_weights(train(load_config("demo", keys), folder / run).checkpoint)

    undisturbed = trained("undisturbed", _STEPS)
    place = "a GPU" if torch.cuda.is_initialized() and torch.cuda.max_memory_allocated() else "the CPU"
    precision = "bf16" if has_bf16() else "single precision"
    yield CheckFinding("training", "ok", f"{_STEPS} steps of GRPO ran on {place}, in {precision}.")
    trained("stopped", _STEPS // 2)
    yield resumed_alike("resume", saved_weights(start), undisturbed, trained("stopped", _STEPS))


if __name__ == "__main__":
    serve("resume", probe)
