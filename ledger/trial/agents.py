"""What a trial asks of the agent that it tests."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from pydantic import JsonValue

from ledger.core.candidates import Candidate
from ledger.core.outcomes import Outcome
from ledger.trial.tasks import TrialTask
from ledger.writing.transcripts import Turn


class Job(NamedTuple):
    """One run that is to be made. `skills` are by name."""

    id: str
    task: TrialTask
    skills: dict[str, Candidate]


class JobResult(NamedTuple):
    """A run that broke for reasons of its own has no outcome."""

    job: Job
    outcome: Outcome | None
    turns: Sequence[Turn]


Exchange = Callable[[Sequence[JobResult], int], list[Job]]
"""Records results, and gives about as many new jobs as are asked for. A pair's two come together."""


class Agent(Protocol):
    @property
    def terms(self) -> dict[str, JsonValue]:
        """What tells it from another agent. A trial does not go on if these change."""

    @property
    def jobs(self) -> int:
        """How many runs it makes at once."""

    def play(self, exchange: Exchange) -> None:
        """Make runs until every job has its result, and `exchange` gives no more."""
