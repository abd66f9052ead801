"""Everything that a ledger records: facts, and what the rules derive from them.

Free text and vectors are not in the events. A `Digest` names them in the ledger's `texts` table.
"""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal, NamedTuple, get_args

from pydantic import BaseModel, ConfigDict, Field, JsonValue, StringConstraints

from ledger.core.settings import Settings
from ledger.core.skills import Applies, Level, Reserved
from ledger.core.verdicts import AwaitedObservation, Lapse, Moments, Monitor, Verdict

Digest = str
_NO_CONTROLS = r"^[^\x00-\x1f\x7f-\x9f]*$"
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200, pattern=_NO_CONTROLS)
]
Label = Annotated[str, StringConstraints(max_length=4096)]
Score = Annotated[float, Field(ge=0, le=1)]
Metrics = dict[Name, float]
Fate = Literal["removed", "retired", "evicted", "revised", "deleted"]
Draw = Literal["hashed", "fixed", "bundled", "paired", "mirrored", "outside"]
Relation = Literal["<", "<=", ">=", ">"]
Mode = Literal["assisted", "free"]
Player = Literal["policy", "endpoint", "planner", "random"]
Cause = Literal["raised", "abandoned", "unreported", "unserved"]
"""Why an episode has no outcome. An unserved one went on without skills that the service had drawn for it."""
Act = Literal["import", "quarantine", "release", "approve", "redact", "deny", "allow"]
Part = Literal[
    "appraise",
    "select",
    "select_for_use",
    "depth",
    "allocate",
    "allocations",
    "reserve",
    "assign",
    "admission",
    "bench",
    "exits",
    "evictions",
    "worth",
]
"""The parts of a rule set that a user's own may replace."""


class Arms(NamedTuple):
    """How one group's episodes fell for one skill. An arm's wins are the sum of its scores.

    `interior` is the sum of score * (1 - score) over both arms, and so is 0 where every score is 0 or 1.
    """

    group: str
    treated: int
    treated_wins: float
    withheld: int
    withheld_wins: float
    interior: float = 0


class MetricSums(NamedTuple):
    """What a skill's effect on one metric is estimated from. ledger/rules/metrics.py defines each sum."""

    episodes: int = 0
    weight: float = 0.0
    gain: float = 0.0
    without: float = 0.0
    xxyy: float = 0.0
    xxxy: float = 0.0
    xxxx: float = 0.0


@dataclass(frozen=True, slots=True)
class Statistics:
    """`state` belongs to the rule set's scoring; the paper's keeps its discounted sums there."""

    evidence: int = 0
    exposure: int = 0
    state: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Estimate:
    """`comparisons` is discounted. Mastery is success without the skill, for task-level skills only."""

    comparisons: float
    utility: float
    utility_se: float | None
    mastery: float | None
    mastery_se: float | None


@dataclass(frozen=True, slots=True)
class Condition:
    """One number held against one threshold. A value that is undefined fails."""

    quantity: str
    value: float | None
    relation: Relation
    threshold: float
    holds: bool


@dataclass(frozen=True, slots=True)
class OwnRules:
    """A user's rule set is the shipped one `base`, with these `parts` replaced."""

    base: str
    parts: tuple[Part, ...]


@dataclass(frozen=True, slots=True)
class Neighbour:
    skill: str
    similarity: float


@dataclass(frozen=True, slots=True)
class Source:
    """Where a candidate came from: who wrote it and, for a reflection, from which episodes."""

    author: str
    episodes: tuple[str, ...] = ()
    shown: Digest | None = None
    reply: Digest | None = None
    error_turn: int | None = None


class _Event(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    indexed: ClassVar[bool] = True

    def topic(self) -> str:
        """What the event is indexed under, if anything."""
        return self.kind if self.indexed else ""

    def digests(self) -> tuple[Digest | None, ...]:
        return ()


def skill_topic(skill: str) -> str:
    return f"skill:{skill}"


class _SkillEvent(_Event):
    skill: str

    def topic(self) -> str:
        return skill_topic(self.skill)


def episode_topic(episode: str) -> str:
    return f"episode:{episode}"


class _LifecycleEvent(_Event):
    """Of an episode under way, which is no evidence yet.

    With no `group`, its id is unique in the run. In a group, it is unique in its step.
    """

    version = 2
    episode: Name
    group: Name | None = None

    def topic(self) -> str:
        return "" if self.group else episode_topic(self.episode)


class RunStarted(_Event):
    """All but `notes` and `rules_version` is bound by the first step that has episodes.

    `embedder_by_name` says whether the name loads the embedder, or only labels an object of the caller's.
    Older runs do not say.
    """

    kind = "started"
    version = 2
    rules: str
    rules_version: int = 1
    own_rules: OwnRules | None = None
    settings: Settings
    seed: int
    embedder: str | None
    embedder_by_name: bool | None = None
    config: dict[str, JsonValue]
    notes: dict[str, JsonValue]


class RunBranched(_Event):
    """All before it is a copy of the run `parent` up to its `head`, set aside after `step`.

    A `RunStarted` follows, and may have other rules and settings. If those score in another way, `statistics`
    has each skill's, derived again from the recorded episodes.
    """

    kind = "branched"
    parent: Name
    head: Digest
    step: int
    statistics: dict[str, Statistics] = {}


class SkillProposed(_SkillEvent):
    """`nearest` lists the closest of the skills that the duplicate test held it against.

    `key` is the text that it is retrieved by, where that is not its `when_to_apply`. `replaces` is the skill
    that it is a revision of. `note` is a JSON object that came with it, and is no evidence. `refused` names
    the guard that it failed, in which case its text was scrubbed first.

    `files` is a tar archive of its folder. `name` is what it is called, where that is not its id.
    `restores` is an earlier skill that said the same, whose evidence it takes over. `on_trial` asks that it
    be tried against the skill that it replaces, and not take its place at once.
    """

    kind = "proposed"
    version = 2
    level: Level
    family: str | None
    text: Digest
    source: Source
    embedder: str | None = None
    vector: Digest | None = None
    key: Digest | None = None
    key_vector: Digest | None = None
    nearest: tuple[Neighbour, ...] = ()
    replaces: str | None = None
    note: Digest | None = None
    refused: Label | None = None
    applies: Applies = "similar"
    files: Digest | None = None
    name: Name | None = None
    restores: str | None = None
    on_trial: bool = False

    def digests(self) -> tuple[Digest | None, ...]:
        own = self.text, self.vector, self.key, self.key_vector, self.note, self.files
        return *own, self.source.shown, self.source.reply


class ReflectionFailed(_Event):
    """A reply that never came, or of which all or part was unusable."""

    kind = "reflection_failed"
    source: Source
    problem: Digest

    def digests(self) -> tuple[Digest | None, ...]:
        return self.problem, self.source.shown, self.source.reply


class SkillAssigned(_Event):
    """A skill was selected in an episode, first at `turn` (0 is the start), and injected or withheld.

    `weight` and `offset` are fixed before a group plays, and equal within it: how much the group counts, and
    how much of its difference in score is expected to come from other skills.
    """

    kind = "assigned"
    version = 2
    indexed = False
    episode: str
    skill: str
    injected: bool
    probability: float
    draw: Draw = "hashed"
    turn: int = 0
    similarity: float | None = None
    score: float | None = None
    weight: float = Field(default=1.0, gt=0, le=1)
    offset: float = 0.0


class EpisodeFinished(_Event):
    """`episode` and `group` are unique within their step. `size` is the group's, as it was started.

    An ungrouped episode has the step in which it was `started`, and its cohort for a group. Its outcome came
    `delay` steps later, and is `late` if its step had counted without it. It has a `success`, a `score`, or
    both.
    """

    kind = "finished"
    version = 2
    indexed = False
    episode: Name
    group: Name
    success: bool | None = None
    score: Score | None = None
    metrics: Metrics | None = None
    family: Name | None = None
    reserved: Reserved | None = None
    size: int | None = None
    task_id: Label | None = None
    task: Digest | None = None
    reward: float | None = None
    turns: int | None = None
    policy: Name | None = None
    started: int | None = None
    late: bool = False
    delay: int = 0

    @property
    def effective_score(self) -> float:
        """What the rules judge: the score, which is success where none is given."""
        return float(bool(self.success)) if self.score is None else self.score

    def digests(self) -> tuple[Digest | None, ...]:
        return (self.task,)


class EpisodeUnfinished(_Event):
    """An episode with no outcome. It is in no comparison, and keeps its assignments for the audit."""

    kind = "unfinished"
    version = 2
    episode: Name
    group: Name
    cause: Cause
    assignments: tuple[SkillAssigned, ...] = ()
    family: Name | None = None
    reserved: Reserved | None = None
    size: int | None = None
    task_id: Label | None = None
    policy: Name | None = None
    started: int | None = None


class EpisodeAwaited(_Event):
    """An ungrouped episode whose step counts without it. Verdicts and exits take its outcome at its worst.

    A named `group` is awaited as a whole, and later counts under that name.
    """

    kind = "awaited"
    episode: Name
    group: Name | None = None
    started: int
    assignments: tuple[SkillAssigned, ...] = ()
    family: Name | None = None
    policy: Name | None = None


class EpisodeBegun(_LifecycleEvent):
    """`time` is an outside log's timestamp, in seconds since 1970."""

    kind = "begun"
    named_group: Name | None = None
    """It is compared with the episodes that give the same name, but is otherwise an ungrouped one."""
    needs_receipt: bool = False
    trace_id: Name | None = None
    time: float | None = None
    reserved: Reserved | None = None
    size: int | None = None
    family: Name | None = None
    task_id: Label | None = None
    task: Digest | None = None
    policy: Name | None = None

    def digests(self) -> tuple[Digest | None, ...]:
        return (self.task,)


class SkillsHandedOut(_LifecycleEvent):
    """Written before the agent sees them. They are drawn in the step that this is filed under.

    `task_skills` are all that were selected for the task of an ungrouped episode, which keeps them.
    """

    kind = "handed_out"
    assignments: tuple[SkillAssigned, ...]
    task_skills: tuple[str, ...] | None = None


class SkillsReceived(_LifecycleEvent):
    """The replies to this many assignments arrived. An episode that `needs_receipt` counts only with all."""

    kind = "received"
    version = 1
    assignments: int


class OutcomeReported(_LifecycleEvent):
    """`outcome` is the success, or why there is no outcome. It is None where a `score` stands alone."""

    kind = "reported"
    outcome: bool | Cause | None = None
    score: Score | None = None
    metrics: Metrics | None = None
    reward: float | None = None
    turns: int | None = None


@dataclass(frozen=True, slots=True)
class StoredTurn:
    """What `speaker` was shown and given, and what it replied. With no pieces, it saw only the task.

    What it was shown is in pieces, such as messages. It `repeats` so many of the last turn's, whose reply is
    one too, and goes on with `shown`. `errors` is a process's standard error, and `status` says how it ended.
    """

    reply: Digest
    shown: tuple[Digest, ...] = ()
    repeats: int = 0
    skills: tuple[str, ...] = ()
    speaker: Literal["agent", "grader"] = "agent"
    errors: Digest | None = None
    status: Name | None = None


def transcript_topic(episode: str) -> str:
    return f"transcript:{episode}"


class TranscriptKept(_Event):
    """What was said in an episode. No rule reads it. That of a group is filed under the group's step."""

    kind = "transcript"
    episode: Name
    turns: tuple[StoredTurn, ...]

    def shown(self) -> list[tuple[Digest, ...]]:
        """All the pieces of each turn."""
        whole: list[tuple[Digest, ...]] = []
        last: tuple[Digest, ...] = ()
        for turn in self.turns:
            whole.append(last[: turn.repeats] + turn.shown)
            last = *whole[-1], turn.reply
        return whole

    def topic(self) -> str:
        return transcript_topic(self.episode)

    def digests(self) -> tuple[Digest | None, ...]:
        return tuple(digest for each in self.turns for digest in (*each.shown, each.reply, each.errors))


class TrafficCounted(_Event):
    """The ungrouped episodes that count in this step follow it, as `finished`, `unfinished` or `awaited`.

    Those of `oldest` and later steps do not count yet: `waiting` in all, `awaited` with no report. Earlier
    steps, from `stragglers_from`, have counted without `stragglers` that may still report. `usual_delay` is
    the most steps that the latest outcomes took.
    """

    kind = "traffic"
    version = 2
    oldest: int | None
    waiting: int
    awaited: int
    stragglers: int = 0
    stragglers_from: int | None = None
    usual_delay: int = 0


class ClockRead(_Event):
    """When a step closed, in seconds since 1970, for a run that forgets or waits by the clock."""

    kind = "clock"
    indexed = False
    time: float


class EvaluationStarted(_Event):
    """The terms of one split of an evaluation. `name` is the same wherever all but the split is.

    `step` is the policy's. `policy_run` and `library_run` are the ids of the runs that they come from.
    `label` names its row in `replay compare`. `limits` are the settings that bound prompts and replies.
    """

    kind = "evaluation"
    name: Name
    label: Label
    seed: int
    environment: Label
    step: int
    player: Player
    policy: Label
    policy_run: Name | None = None
    library_run: Name | None = None
    library_step: int | None = None
    temperature: float
    max_turns: int
    modes: tuple[Mode, ...]
    repeats: int
    limits: dict[str, JsonValue] = {}
    split: Name
    tasks: int


class _Play(_Event):
    """`evaluation` names an `EvaluationStarted`. With none, it is a validation during training."""

    step: int
    mode: Mode
    split: Name
    task_id: Label | None
    family: Name | None
    scenario: Name | None = None
    repeat: int = 0
    evaluation: Name | None = None


class EpisodeEvaluated(_Play):
    """The policy of `step`, with every selected skill injected ("assisted") or none ("free")."""

    kind = "evaluated"
    version = 2
    success: bool
    score: Score | None = None
    skills: tuple[str, ...]
    turns: int | None = None
    tokens: int | None = None


class EpisodeUnplayed(_Play):
    """An evaluation episode that could not be run. It is no loss, and a later result stands in its place."""

    kind = "unplayed"
    problem: Digest

    def digests(self) -> tuple[Digest | None, ...]:
        return (self.problem,)


class CostRecorded(_Event):
    """Work done for a step. Several of one step add up. `seconds` is wall time by stage, with no overlap.

    Reflection runs beside the update, so its stage is only the wait for it. `reflection_seconds` has it all.
    """

    kind = "cost"
    environment_steps: int = 0
    prompt_tokens: int = 0
    reply_tokens: int = 0
    reflection_tokens: int = 0
    reflection_seconds: float = 0.0
    transcript_bytes: int = 0
    restarts: int = 0
    seconds: dict[Name, float] = {}


class CheckpointSaved(_Event):
    """The checkpoint `name` holds the policy as it was when the ledger's head was `head`."""

    kind = "checkpoint"
    name: Label
    head: Digest


class StepsSetAside(_Event):
    """Earlier events of `first_step` and later no longer count. They stay in the ledger.

    With `spans`, each a first and a last position, only those in the spans do not. That opens a step again,
    and keeps its episodes.
    """

    kind = "set_aside"
    version = 2
    first_step: int
    last_step: int
    reason: Label
    spans: tuple[tuple[int, int], ...] = ()


class OperatorActed(_Event):
    """An import's proposals follow it in the same commit, and it `deletes` the skills that a sync missed.

    `erased` is what a redaction took, and `pattern` is what a deny or an allow names.
    """

    kind = "acted"
    version = 2
    act: Act
    author: Name
    reason: Digest
    skill: str | None = None
    erased: tuple[Digest, ...] = ()
    pattern: Digest | None = None
    deletes: tuple[str, ...] = ()

    def digests(self) -> tuple[Digest | None, ...]:
        return self.reason, self.pattern


class EvidenceDiscounted(_Event):
    """Ages every skill in the library, and every family baseline, by one step."""

    kind = "discounted"
    indexed = False
    factor: float


class StatisticsUpdated(_SkillEvent):
    """`metrics` has the new totals of each metric that this step compared."""

    kind = "statistics"
    version = 2
    arms: tuple[Arms, ...]
    statistics: Statistics
    metrics: dict[Name, MetricSums] = {}


class EvidenceAdded(_SkillEvent):
    """What a step adds to the evidence behind a skill's verdict.

    `opened` has the first step and the share of each new block. `added` is by the step in which the episodes
    began, and by family. `settled` are episodes that are awaited no more. `verdict` is None where an earlier
    one stands that the evidence does not confirm just now.
    """

    kind = "evidence"
    opened: tuple[tuple[int, float], ...] = ()
    added: tuple[tuple[int, str, Moments], ...] = ()
    means: dict[str, tuple[float, float]] = {}
    awaited: dict[str, AwaitedObservation] = {}
    settled: tuple[str, ...] = ()
    monitor: Monitor = Monitor()
    verdict: Verdict | None = None


class VerdictChanged(_SkillEvent):
    """`ended` is the verdict that stood until now, as it was last confirmed. `lapse` is why, if it lapsed."""

    kind = "verdict"
    step: int
    verdict: Verdict
    ended: Verdict | None = None
    lapse: Lapse | None = None


class BaselineUpdated(_Event):
    """`episodes` and `successes`, their total score, are this step's.

    `weight` is the discounted count behind `rate`.
    """

    kind = "baseline"
    version = 2
    indexed = False
    family: str
    episodes: int
    successes: float
    rate: float
    weight: float


class _Decision(_SkillEvent):
    step: int
    rule: str
    conditions: tuple[Condition, ...]


class _Admission(_Decision):
    """Compared by "text", the candidate had no vector, and only equal text could be its duplicate."""

    compared_by: Literal["embedding", "text"]
    nearest: str | None


class SkillAdmitted(_Admission):
    """A `pending` skill is not used until an operator approves it. An edit may be tried `against` one."""

    kind = "admitted"
    version = 2
    pending: bool = False
    against: str | None = None


class SkillRejected(_Admission):
    kind = "rejected"


class SkillBenched(_Decision):
    """It is tried less often, until it is reinstated. That is no claim about the skill."""

    kind = "benched"


class SkillReinstated(_Decision):
    kind = "reinstated"


class _Exit(_Decision):
    fate: Fate
    estimate: Estimate


class SkillExited(_Exit):
    kind = "exited"


class ExitAdvised(_Exit):
    """In an advisory run, the first time that a skill meets this exit. The skill stays."""

    kind = "advised"


class StepClosed(_Event):
    """`uncounted` is the number of assignments of skills that were not in the library.

    `discount` is what the step multiplied older evidence by. `total_score` is given if any episode had a
    score.
    """

    kind = "closed"
    version = 2
    step: int
    episodes: int
    successes: int
    total_score: float | None = None
    assignments: int
    uncounted: int
    admitted: int
    pools: dict[Level, int]
    discount: float


Fact = (
    RunStarted
    | RunBranched
    | SkillProposed
    | ReflectionFailed
    | SkillAssigned
    | EpisodeFinished
    | EpisodeUnfinished
    | EpisodeAwaited
    | EpisodeBegun
    | SkillsHandedOut
    | SkillsReceived
    | OutcomeReported
    | TranscriptKept
    | TrafficCounted
    | ClockRead
    | EvaluationStarted
    | EpisodeEvaluated
    | EpisodeUnplayed
    | CostRecorded
    | CheckpointSaved
    | StepsSetAside
    | OperatorActed
)
Derived = (
    EvidenceDiscounted
    | StatisticsUpdated
    | EvidenceAdded
    | VerdictChanged
    | BaselineUpdated
    | SkillAdmitted
    | SkillRejected
    | SkillBenched
    | SkillReinstated
    | SkillExited
    | ExitAdvised
    | StepClosed
)
Event = Fact | Derived
LifecycleEvent = EpisodeBegun | SkillsHandedOut | SkillsReceived | OutcomeReported
EvaluationEvent = EvaluationStarted | EpisodeEvaluated | EpisodeUnplayed
EVENT_TYPES: dict[str, type[Event]] = {event_type.kind: event_type for event_type in get_args(Event)}
