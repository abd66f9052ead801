"""Running a probe in a process of its own, so that its crash or hang costs only its own result."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from ledger import LedgerError
from ledger.common.loading import describe
from trainer.preflight.findings import CheckFinding
from trainer.runtime.ranks import is_rank_zero

_FINDINGS = "findings.jsonl"
_LOG_LINES = 150
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONFAULTHANDLER": "1"}


def run_isolated(part: str, command: Sequence[str], folder: Path, seconds: float) -> list[CheckFinding]:
    """`command` is given `folder`, and calls `serve`. If it crashes, its log goes to standard error."""
    folder.mkdir()
    file, log = folder / _FINDINGS, folder / "log.txt"
    file.touch()
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, folder],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | _OFFLINE,
        )
    status = None
    try:
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(seconds)
    finally:
        if process.poll() is None:
            _kill_with_descendants(process.pid)
    # Several ranks may report the same error.
    findings = [CheckFinding(**json.loads(line)) for line in dict.fromkeys(file.read_text().splitlines())]
    lines = log.read_text(errors="replace").strip().splitlines()
    if status is None:
        findings.append(
            CheckFinding(part, "failed", f"It had not ended after {seconds:.0f} s, and was stopped.")
        )
    elif not findings or (status and all(each.status != "failed" for each in findings)):
        ending = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
        cause = next((line for line in lines if re.search(r"\w(Error|Exception): ", line)), "")
        findings.append(CheckFinding(part, "failed", f"Its process {ending}. {cause}".strip()))
    if status != 0:
        print(f"The end of the log of {part}:", *lines[-_LOG_LINES:], sep="\n", file=sys.stderr)
    return findings


def serve(part: str, probe: Callable[[Path], Iterable[CheckFinding]]) -> None:
    """The probe's side. Each finding is written as it comes, so that it outlives a later crash."""
    folder = Path(sys.argv[-1])

    def write(finding: CheckFinding) -> None:
        with (folder / _FINDINGS).open("a") as file:
            file.write(f"{json.dumps(asdict(finding))}\n")

    try:
        for finding in probe(folder):
            if is_rank_zero() or finding.status == "failed":
                write(finding)
    except LedgerError as error:
        write(CheckFinding(part, "failed", str(error)))
    except Exception as error:
        write(CheckFinding(part, "failed", describe(error)))
        raise


def _kill_with_descendants(pid: int) -> None:
    """Not by process group: torch's launcher gives each rank a session of its own."""
    process = psutil.Process(pid)
    family = [process, *process.children(recursive=True)]
    for member in family:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    psutil.wait_procs(family, timeout=3)
