"""The driver suits torch, and a kernel runs on every GPU."""

from collections.abc import Iterator
from pathlib import Path

import torch

from ledger import LedgerError
from ledger.common.text import counted
from trainer.preflight.check_gpu import GPU_COUNT_FILE
from trainer.preflight.driver import driver_cuda, require_suitable_driver
from trainer.preflight.findings import CheckFinding
from trainer.preflight.isolation import serve


def probe(folder: Path) -> Iterator[CheckFinding]:
    yield CheckFinding("driver", "ok", require_suitable_driver(torch.version.cuda, driver_cuda()))
    if not (gpus := torch.cuda.device_count()):
        raise LedgerError("There is no GPU that torch can see. Is CUDA_VISIBLE_DEVICES empty?")
    matrix = torch.randint(-8, 8, (256, 256)).float()  # small whole numbers multiply exactly
    for index in range(gpus):
        there = matrix.to(f"cuda:{index}")
        if not torch.equal((there @ there).relu().cpu(), (matrix @ matrix).relu()):
            raise LedgerError(f"GPU {index} multiplied two matrices wrongly.")
    (folder / GPU_COUNT_FILE).write_text(str(gpus))
    kinds = sorted({"{}.{}".format(*torch.cuda.get_device_capability(index)) for index in range(gpus)})
    yield CheckFinding(
        "cuda", "ok", f"Kernels ran on {counted(gpus, 'GPU')} of capability {', '.join(kinds)}."
    )


if __name__ == "__main__":
    serve("cuda", probe)
