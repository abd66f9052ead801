"""Attention and its gradient in bf16, against double precision on the CPU."""

from collections.abc import Iterator
from pathlib import Path

import torch
from torch.nn.functional import scaled_dot_product_attention

from ledger import LedgerError
from trainer.preflight.findings import CheckFinding, judged
from trainer.preflight.isolation import serve

_TOLERANCE = 0.02  # bf16 rounds each number by up to 0.4%


def probe(_: Path) -> Iterator[CheckFinding]:
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        raise LedgerError("This GPU has no bf16 of its own, which needs compute capability 8.0.")
    yield attention_in_bf16([f"cuda:{index}" for index in range(torch.cuda.device_count())])


def attention_in_bf16(devices: list[str]) -> CheckFinding:
    inputs = torch.randn(3, 2, 4, 256, 64, generator=torch.Generator().manual_seed(0))
    exact = _gradient(inputs.double())
    errors = [
        (_gradient(inputs.to(device, torch.bfloat16)) - exact).norm() / exact.norm() for device in devices
    ]
    error = float(torch.stack(errors).max())
    detail = f"Attention's gradient is within {error:.2%} of the exact one; the limit is {_TOLERANCE:.0%}."
    return judged("bf16", error < _TOLERANCE, detail)


def _gradient(inputs: torch.Tensor) -> torch.Tensor:
    query, key, value = inputs.requires_grad_()
    loss = scaled_dot_product_attention(query, key, value, is_causal=True).float().square().sum()
    return torch.autograd.grad(loss, inputs)[0].cpu().double()


if __name__ == "__main__":
    serve("bf16", probe)
