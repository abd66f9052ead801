"""How an episode went."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from ledger.common.validation import validated
from ledger.core.events import Cause, Name
from ledger.guards.credentials import credentials_in

MAX_METRICS = 64
MAX_METRIC = 1e100
"""A metric is limited so that a sum of squares stays finite."""


def _in_range(score: float) -> float:
    if not 0 <= score <= 1:
        raise ValueError(
            f"is {score:g}, but must be from 0 to 1. Rescale it as (score - lowest) / (highest - lowest), "
            "with the lowest and highest that are possible, or give it as one of the metrics"
        )
    return score


def _no_credential(name: str) -> str:
    if credentials_in(name):
        raise ValueError("holds a credential")
    return name


def _none_if_empty(metrics: object) -> object:
    return None if metrics == {} else metrics


Score = Annotated[float, AfterValidator(_in_range)]
_Metric = Annotated[float, Field(ge=-MAX_METRIC, le=MAX_METRIC)]
_Metrics = Annotated[
    dict[Annotated[Name, AfterValidator(_no_credential)], _Metric], Field(max_length=MAX_METRICS)
]
Metrics = Annotated[_Metrics | None, BeforeValidator(_none_if_empty)]


class Outcome(BaseModel):
    """The rules judge `score`, which is `success` where none is given. They do not read the rest."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    success: bool | None = None
    score: Score | None = None
    metrics: Metrics = None
    reward: float | None = None
    turns: int | None = None

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        if self.success is None and self.score is None:
            raise ValueError("an outcome needs a success, a score, or both")
        return self


def outcome_or_cause(
    success: bool | None, reward: float | None, score: float | None, metrics: Mapping[str, float] | None
) -> Outcome | Cause:
    """What a call of `report` says. With nothing to judge, it gives the episode up."""
    if success is None and score is None and reward is None and not metrics:
        return "abandoned"
    return validated(
        Outcome, {"success": success, "score": score, "metrics": metrics, "reward": reward}, "report"
    )
