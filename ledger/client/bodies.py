"""What the service takes and gives."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from ledger.core import events as ev
from ledger.core.outcomes import Metrics, Outcome, Score
from ledger.core.skills import Level, SkillText
from ledger.guards import Pattern

MAX_GROUP_SIZE = 256
MAX_REPORTS = 500

Id = ev.Name
_Count = Annotated[int, Field(ge=0, le=10**9)]


def _encodable(text: object) -> object:
    """JavaScript leaves half a character where it cuts a text inside an emoji."""
    return text.encode(errors="replace").decode() if isinstance(text, str) else text


_Text = Annotated[str, StringConstraints(max_length=500_000), BeforeValidator(_encodable)]


def group_ids(group: str, size: int) -> list[str]:
    return [f"{group}/{place}" for place in range(size)]


class _Body(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class _StartBody(_Body):
    id: Id = Field(description="Unique in the run. The same id again gives the same skills.")
    task: _Text
    family: ev.Name | None = None
    policy: ev.Name | None = Field(None, description="The version of the model or agent.")
    task_id: ev.Label | None = None
    trace_id: ev.Name | None = Field(None, description="Joins the episode with your own tracing.")
    needs_receipt: bool = Field(
        False, description="If true, it is evidence only once `received` is reported."
    )


class EpisodeStart(_StartBody):
    group: ev.Name | None = Field(None, description="Episodes of one task that are compared with each other.")
    retrieve: bool = Field(True, description="False for an agent that only chooses its own skills.")


class GroupStart(_StartBody):
    size: int = Field(8, ge=2, le=MAX_GROUP_SIZE)


class TurnRequest(_Body):
    observation: _Text
    turn: _Count = Field(1, description="The number of the action that is next, from 1.")


class ChoiceRequest(_Body):
    skills: list[Id] = Field(max_length=1000)
    turn: _Count = 0


class EpisodeEnding(_Body):
    """An outcome, or why there is none, or only a receipt."""

    success: bool | None = None
    score: Score | None = None
    metrics: Metrics = None
    reward: float | None = None
    turns: _Count | None = None
    unfinished: Literal["raised", "abandoned", "unserved"] | None = Field(
        None, description="`unserved` says that the agent went on without a reply from the service."
    )
    received: _Count | None = Field(None, description="The `receipt` of the last reply that the agent had.")

    @model_validator(mode="after")
    def _says_one_thing(self) -> Self:
        is_judged = self.success is not None or self.score is not None
        if is_judged and self.unfinished:
            raise ValueError("an unfinished episode has no success and no score")
        if not (is_judged or self.unfinished) and (self.received is None or self.metrics or self.reward):
            raise ValueError(
                'give a success or a score, or give the episode up with "unfinished": "abandoned"'
            )
        return self

    @property
    def outcome(self) -> Outcome | ev.Cause | None:
        if self.success is None and self.score is None:
            return self.unfinished
        return Outcome.model_construct(None, **{name: getattr(self, name) for name in Outcome.model_fields})


class EndingWithId(EpisodeEnding):
    id: Id


class Endings(_Body):
    outcomes: list[EndingWithId] = Field(max_length=MAX_REPORTS)


class CloseRequest(_Body):
    step: _Count | None = Field(None, description="The step to close. If it is closed, nothing happens.")


class Proposal(_Body, SkillText):
    level: Level = "task"
    family: ev.Name | None = None
    replaces: Id | None = None
    author: ev.Name = "a worker"
    episodes: tuple[Id, ...] = Field((), max_length=MAX_GROUP_SIZE)


class Act(_Body):
    act: Literal["quarantine", "release", "approve", "redact", "deny", "allow"]
    author: ev.Name
    reason: Annotated[str, StringConstraints(min_length=1, max_length=100_000)]
    skill: Id | None = None
    pattern: Pattern | None = None
    phrase: Annotated[str, StringConstraints(min_length=1, max_length=100_000)] | None = None

    @model_validator(mode="after")
    def _has_one_subject(self) -> Self:
        subjects = {"deny": ["pattern"], "allow": ["pattern"], "redact": ["skill", "phrase"]}
        wanted = subjects.get(self.act, ["skill"])
        given = [name for name in ("skill", "pattern", "phrase") if getattr(self, name) is not None]
        if len(given) != 1 or given[0] not in wanted:
            raise ValueError(f"{self.act} takes one {' or '.join(wanted)}")
        return self


class InjectedSkill(SkillText):
    model_config = ConfigDict(extra="ignore")

    id: str


class Advice(BaseModel):
    id: str
    skills: list[InjectedSkill] = Field(
        description="The injected skills. The withheld ones are only recorded."
    )
    prompt: str = Field(description="Their text for the agent's prompt. It is empty if there are none.")
    receipt: int = Field(description="Report it as `received`, if the episode needs a receipt.")


class GroupAdvice(BaseModel):
    episodes: list[Advice]


class Problem(BaseModel):
    detail: str


class EndingStatus(BaseModel):
    id: str
    status: int = Field(200, description="As it would be for this outcome alone.")
    detail: str | None = None


class EndingStatuses(BaseModel):
    outcomes: list[EndingStatus]


class Closed(BaseModel):
    step: int = Field(description="The last closed step.")
    head: str


class Proposed(BaseModel):
    waiting: bool = Field(description="False if the library has this text already.")


class Acted(BaseModel):
    applied: bool
    left: list[str] = Field([], description="What a redaction could not erase.")


class ListedSkill(BaseModel):
    id: str
    level: Level
    family: str | None
    status: str
    verdict: str
    interval: tuple[float, float]
    text: SkillText | None = Field(description="Only of a skill that is in use.")


class SkillList(BaseModel):
    step: int
    skills: list[ListedSkill]
