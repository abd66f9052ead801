"""A simulated world as its file describes it. Effects are changes in the chance of success."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from ledger import DEFAULT_RULES, Level, Settings
from ledger.common.validation import overridden, validated
from trainer.config.section import ConfigSection
from trainer.config.toml_files import read_extended

WORLDS = "trainer.simulation.worlds"
MAX_EPISODES = 5_000_000
MAX_SKILLS = 20_000


def _pair(value: object) -> object:
    return (value, value) if isinstance(value, int | float) else value


def _ordered(span: tuple[float, float]) -> tuple[float, float]:
    return min(span), max(span)


_Gain = Annotated[float, Field(gt=-1, lt=1)]
_Cosine = Annotated[float, Field(ge=0, le=1)]
_Step = Annotated[float, Field(ge=0)]
_Gains = Annotated[tuple[_Gain, _Gain], BeforeValidator(_pair), AfterValidator(_ordered)]
_Span = Annotated[tuple[_Step, _Step], BeforeValidator(_pair), AfterValidator(_ordered)]
_Cosines = Annotated[tuple[_Cosine, _Cosine], BeforeValidator(_pair), AfterValidator(_ordered)]


class SkillKind(ConfigSection):
    """Skills of one kind. A range is drawn from evenly."""

    share: float = Field(default=1, ge=0)
    effect: _Gains = (0, 0)
    either_sign: bool = False
    later: _Gains | None = None
    change: _Span = (0, 0)
    similarity: _Cosines = (0.75, 0.9)
    needs_partner: bool = False
    echoes: str | None = None


class Delays(ConfigSection):
    """How many hours outcomes take to arrive in traffic, where every episode has a task of its own."""

    hours_per_step: float = Field(default=24, gt=0, le=1e6)
    win_delay: _Span = (0, 0)
    loss_delay: _Span = (0, 0)
    unreported: float = Field(default=0, ge=0, le=1)


class World(ConfigSection):
    description: str = ""
    steps: int = Field(default=160, ge=1)
    groups: int = Field(default=16, ge=1)
    group_size: int = Field(default=8, ge=2, le=1024)
    level: Level = "task"
    stages: int = Field(default=1, ge=1, le=50)
    topics: int = Field(default=24, ge=1, le=200)
    topics_per_family: int = Field(default=1, ge=1)
    kinship: float = Field(default=0, ge=0, le=1)
    success: float = Field(default=0.38, gt=0, lt=1)
    final_success: float | None = Field(default=None, gt=0, lt=1)
    task_spread: float = Field(default=1.8, ge=0, le=5)
    family_spread: float = Field(default=0, ge=0, le=5)
    overlap: float = Field(default=0, ge=0, le=1)
    score_noise: float | None = Field(default=None, ge=0, le=1)
    new_policy: int | None = Field(default=None, ge=1)
    starting: list[str] = []
    skills: int = Field(default=0, ge=0)
    proposals: int = Field(default=0, ge=0)
    kinds: dict[str, SkillKind] = Field(min_length=1)
    traffic: Delays | None = None
    rules: str = DEFAULT_RULES
    ledger: Settings = Settings()

    @model_validator(mode="after")
    def _is_playable(self) -> Self:
        for name in (*self.starting, *(kind.echoes for kind in self.kinds.values() if kind.echoes)):
            if name not in self.kinds:
                raise ValueError(f"there is no kind {name!r} among {', '.join(self.kinds)}")
        for name, kind in self.kinds.items():
            effects = *kind.effect, *(kind.later or ()), *(-each * kind.either_sign for each in kind.effect)
            if not all(0 < self.success + effect < 1 for effect in effects):
                raise ValueError(f"kinds.{name} would take a success of {self.success} outside 0 to 1")
        if (self.proposals or self.skills) and not any(kind.share for kind in self.kinds.values()):
            raise ValueError("proposals and skills need a kind with a share above 0")
        if self.stages > 1 and self.level == "task":
            raise ValueError('several stages need level = "step"')
        if self.stages > 1 and self.score_noise is not None:
            raise ValueError("graded scores need a single stage")
        if self.steps * self.groups * self.group_size * self.stages > MAX_EPISODES:
            raise ValueError(f"steps * groups * group_size * stages is over the limit of {MAX_EPISODES:,}")
        if (
            self.steps * self.proposals + self.skills + self.topics * self.stages * len(self.starting)
            > MAX_SKILLS
        ):
            raise ValueError(f"the world has over the limit of {MAX_SKILLS:,} skills")
        if self.topics * self.stages > 1000:
            raise ValueError("topics * stages is over the limit of 1,000")
        return self


def load_world(name: str, assignments: Iterable[str] = ()) -> World:
    """`name` is a TOML file or a shipped world. Each assignment is KEY=VALUE."""
    assignments = list(assignments)
    data = overridden(read_extended(name, WORLDS), assignments)
    return validated(World, data, f"{name} with --set" if assignments else name)
