"""Comparing the weights of two runs."""

from collections.abc import Mapping
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM

from trainer.preflight.findings import CheckFinding, judged

# A GPU adds in no fixed order, so two runs may differ in their last bits. Losing Adam's state costs over 20%.
_TOLERANCE = 0.02


def flat(weights: Mapping[str, torch.Tensor]) -> torch.Tensor:
    return torch.cat([weights[name].detach().cpu().float().flatten() for name in sorted(weights)])


def saved_weights(folder: Path | str) -> torch.Tensor:
    return flat(dict(AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).named_parameters()))


def resumed_alike(
    part: str, start: torch.Tensor, undisturbed: torch.Tensor, resumed: torch.Tensor
) -> CheckFinding:
    if torch.equal(start, undisturbed):
        return CheckFinding(part, "failed", "Training did not change the weights.")
    if torch.equal(resumed, undisturbed):
        return CheckFinding(part, "ok", "A resumed run ends with an undisturbed run's weights, bit for bit.")
    gap = float((resumed - undisturbed).norm() / (undisturbed - start).norm())
    return judged(
        part,
        gap < _TOLERANCE,
        f"A resumed run's weights differ from an undisturbed run's by {gap:.2g} of the way that they moved; "
        f"the limit is {_TOLERANCE}.",
    )
