"""The outcome of `verify`."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from ledger.common.console import printable
from ledger.common.text import table
from ledger.storage.records import Entry


class Wrong(Exception):
    """A cause, and the event at which it shows. Nothing after it can be derived."""


@dataclass
class Check:
    """It has failed at its first failure. Otherwise it has passed, unless something had to be skipped."""

    name: str
    things: str
    claim: str
    passed: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    noted: Counter[str] = field(default_factory=Counter)
    failure: str | None = None

    def skip(self, reason: str, count: int = 1) -> None:
        if count:
            self.skipped[reason] += count

    def note(self, remark: str, count: int) -> None:
        if count:
            self.noted[remark] += count

    def fail(self, cause: str, entry: Entry | None = None) -> None:
        place = f"Event {entry.position} (step {entry.step}, {entry.event.kind}): " if entry else ""
        self.failure = self.failure or place + cause

    @property
    def status(self) -> str:
        return "failed" if self.failure else "not checkable" if self.skipped else "passed"

    @property
    def detail(self) -> str:
        parts = [f"{self.passed:,} {self.things} {self.claim}"] if self.passed or not self.skipped else []
        parts += [
            f"{count:,} {self.things} {reason}" for reason, count in (self.noted + self.skipped).items()
        ]
        return self.failure or "; ".join(parts)


@dataclass(frozen=True)
class Verification:
    checks: list[Check]
    events: int
    head: str

    @property
    def holds(self) -> bool:
        return not any(check.failure for check in self.checks)

    def as_json(self) -> dict[str, Any]:
        checks = [
            {"name": check.name, "status": check.status, "detail": check.detail} for check in self.checks
        ]
        return {"holds": self.holds, "events": self.events, "head": self.head, "checks": checks}


def verification_as_text(result: Verification) -> str:
    rows = [[check.name, check.status, check.detail] for check in result.checks]
    conclusion = "No check failed." if result.holds else "The record does not hold."
    return (
        f"{table(['check', 'result', 'detail'], rows)}\n\n{conclusion}\nHead: {printable(str(result.head))}"
    )
