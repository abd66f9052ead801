"""What `why` gives. The fields are its JSON keys."""

from dataclasses import dataclass, field
from typing import Annotated

import pydantic

from ledger.core import events as ev
from ledger.core.settings import Settings
from ledger.core.verdicts import Lapse
from replay.state.skills import SkillState
from replay.state.verdicts import VerdictState, unit_of
from replay.state.waiting import Waiting


@dataclass(frozen=True)
class ActOnSkill:
    """An erased `reason` is None."""

    step: int
    act: ev.Act
    author: str
    reason: str | None
    lifted_ban: bool = False


@dataclass(frozen=True)
class SourceEpisode:
    id: str
    success: bool | None
    score: float
    task_id: str | None
    task: str | None


@pydantic.dataclasses.dataclass(frozen=True, config={"defer_build": True})
class Provenance:
    step: int
    author: str
    imported: Annotated[ActOnSkill | None, pydantic.Field(serialization_alias="import")]
    episodes: list[SourceEpisode]
    error_turn: int | None
    shown: str | None
    reply: str | None
    note: pydantic.JsonValue


@dataclass(frozen=True)
class Ruling:
    step: int
    rule: str
    conditions: tuple[ev.Condition, ...]


@dataclass(frozen=True)
class NearestSkill:
    id: str
    title: str | None
    banned: bool


@dataclass(frozen=True)
class AdmissionRuling(Ruling):
    compared_by: str
    nearest: NearestSkill | None
    pending: bool


@dataclass(frozen=True)
class LaterRuling(Ruling):
    """A benching, a reinstatement, or with a `fate` an exit that was advised."""

    kind: str
    fate: ev.Fate | None


@dataclass(frozen=True)
class UnmetExit:
    fate: ev.Fate
    rule: str
    applies: bool
    conditions: tuple[ev.Condition, ...]


@dataclass(frozen=True)
class OnBench:
    relief: tuple[ev.Condition, ...]


@dataclass(frozen=True)
class VerdictChange(VerdictState):
    """`ended` stood until this step. `lapse` is why it ended, unless one finding followed another."""

    step: int
    ended: VerdictState | None
    lapse: Lapse | None


@dataclass(frozen=True)
class Stretch:
    """Some of a skill's comparisons, measured on their own. The two rates are mean scores."""

    first_step: int
    last_step: int
    comparisons: int
    success_with: float
    success_without: float
    utility: float
    utility_se: float | None


@dataclass(frozen=True)
class PolicyStretch(Stretch):
    policy: str | None


@dataclass(frozen=True)
class Comparison:
    """An arm's wins are the sum of its scores."""

    skill: str
    step: int
    group: str
    treated: int
    treated_wins: float
    withheld: int
    withheld_wins: float
    difference: float


@dataclass(frozen=True)
class WeighedComparison(Comparison):
    share: float
    contribution: float


@dataclass(frozen=True)
class PairedEpisode:
    episode: str
    success: bool | None
    score: float
    also_injected: list[str]


@dataclass(frozen=True)
class EpisodePair:
    step: int
    group: str
    treated: PairedEpisode
    withheld: PairedEpisode


@dataclass(frozen=True)
class Outlook:
    episodes: int


@dataclass(frozen=True)
class Forecast:
    """Here `verdict` is the exit that is foreseen, if any."""

    like_last: int
    verdict: str | None
    steps: int


@dataclass(frozen=True)
class OtherSkill:
    id: str
    status: str


@dataclass(frozen=True)
class Why(SkillState):
    """`graded` says that the run's episodes have scores, and `derived` that it recorded no verdicts.

    In a `trial` the agent is fixed and no skill leaves, and against a commit a skill may have a `change`.
    `helps` says that it is in use and helps, and `best` is its latest verdict of `helps`. `verdicts` are the
    changes of its verdict, `turns` the later rulings on it, and `acts` what operators did to it. `ancestors`
    and `descendants` are its other versions. The fields with defaults need an admitted skill.
    """

    step: int
    rules: str
    method: str
    guarantee: str | None
    measures: str | None
    tries_corrections: bool
    settings: Settings
    exits_loaded: bool
    trial: bool
    change: str | None
    graded: bool
    derived: bool
    files: list[str]
    waiting: Waiting | None
    origin: Provenance
    admission: AdmissionRuling
    ancestors: list[SkillState]
    descendants: list[SkillState]
    turns: list[LaterRuling]
    acts: list[ActOnSkill]
    exit: Ruling | None
    helps: bool = False
    best: VerdictState | None = None
    verdicts: list[VerdictChange] = field(default_factory=list)
    outlook: Outlook | None = None
    forecast: Forecast | None = None
    bench: OnBench | None = None
    exits_not_met: list[UnmetExit] = field(default_factory=list)
    stretches: list[Stretch] = field(default_factory=list)
    comparisons: list[WeighedComparison] = field(default_factory=list)
    pair: EpisodePair | None = None
    policies: list[PolicyStretch] | None = None
    others: list[OtherSkill] = field(default_factory=list)

    @property
    def judged(self) -> str:
        return "score" if self.graded else "success"

    @property
    def unit(self) -> str:
        return unit_of(self.trial)
