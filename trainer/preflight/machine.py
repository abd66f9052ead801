"""What a bug report says of the machine, and what it must not say."""

import getpass
import os
import platform
import re
import subprocess
from collections import Counter
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

import psutil

from ledger import scrubbed

_PACKAGES = ("skill-ledger", "torch", "transformers", "trl", "accelerate", "peft", "triton", "vllm")
_PLACES = r"\w+://\S+|(?<![\w/])~?/[^\s'\"]+|\b\d{1,3}(?:\.\d{1,3}){3}\b"


def installed(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def machine_facts() -> dict[str, str]:
    """It imports no torch, which may be what crashes."""
    memory = psutil.virtual_memory().total
    return {
        "system": f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {memory / 1e9:,.0f} GB",
        **_gpu_facts(),
        "python": platform.python_version(),
        **{package: installed(package) or "not installed" for package in _PACKAGES},
    }


def anonymous(text: str) -> str:
    """Without credentials, paths, addresses, or the names of the user and the host."""
    names = [platform.node()]
    with suppress(KeyError, OSError):  # a container's user may have no name
        names.append(getpass.getuser())
    words = [rf"\b{re.escape(name)}\b" for name in names if name and name != "root"]
    return re.sub("|".join([_PLACES, *words]), "***", scrubbed(text))


def _gpu_facts() -> dict[str, str]:
    query = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        listing = ""
    rows = [line.rpartition(", ") for line in listing.splitlines()]
    gpus = Counter(gpu for gpu, _, _ in rows)
    return {
        "gpus": "; ".join(f"{count} x {gpu}" for gpu, count in gpus.items()) or "none that nvidia-smi lists",
        "driver": rows[0][2] if rows else "unknown",
    }
