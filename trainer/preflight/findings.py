"""The result of a command that tries several parts, and goes on when one fails."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import Literal

from ledger.common.text import table


@dataclass(frozen=True)
class CheckFinding:
    part: str
    status: Literal["ok", "failed", "not tried"]
    detail: str


def judged(part: str, holds: bool, detail: str) -> CheckFinding:
    return CheckFinding(part, "ok" if holds else "failed", detail)


def failed_parts(findings: Sequence[CheckFinding]) -> list[str]:
    return [each.part for each in findings if each.status == "failed"]


def findings_as_text(findings: Sequence[CheckFinding]) -> str:
    failed = failed_parts(findings)
    verdict = f"Not ready: {', '.join(failed)}." if failed else "Ready to train."
    return f"{table(['Part', 'Status', 'Detail'], [astuple(each) for each in findings])}\n\n{verdict}"
