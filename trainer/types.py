"""The plain types that environments, rollouts and reflection share. Those that users build are checked."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import JsonValue, model_validator
from pydantic.dataclasses import dataclass as checked

from ledger import Candidate, Episode, FailedReflection, Metrics, Score, SkillText
from ledger.core.events import Label, Name
from ledger.errors import suggestion

_OUR_NAMES = {"reward": "score", "terminated": "done", "truncated": "done", "info": "metrics"}
"""For the fields of Gymnasium's `step`."""


class _KnownFields:
    @model_validator(mode="before")
    @classmethod
    def _has_no_other(cls, given: Any) -> Any:
        known = vars(cls)["__dataclass_fields__"]
        if unknown := [name for name in getattr(given, "kwargs", None) or () if name not in known]:
            raise TypeError(
                " ".join(
                    f"{cls.__name__} has no field {name!r}.{suggestion(_OUR_NAMES.get(name, name), known)}"
                    for name in unknown
                )
            )
        return given


@checked(frozen=True)
class Task(_KnownFields):
    id: Label
    family: Name
    scenario: Name | None = None
    """Tasks that are variants of one situation share it. A scenario is solved when all of them are."""


@checked(frozen=True)
class Observation(_KnownFields):
    text: str
    cue: str = ""
    """Ends the current turn's prompt, as a list of legal actions would. History and retrieval omit it."""
    tool: str = ""
    """The tool whose result this is. A conversation then gives the text in the template's role for tools."""


@checked(frozen=True)
class Message(_KnownFields):
    role: Literal["system", "user", "assistant"]
    content: str


@checked(frozen=True)
class Opening(_KnownFields):
    instructions: str
    """Starts every prompt of the episode."""
    goal: str
    """The task in words, and the query for task-level skills."""
    observation: Observation = field(default=Observation(""))
    system: str = ""
    """The system message."""
    messages: tuple[Message, ...] = ()
    """What was said between the system message and the first prompt, such as worked examples."""
    tools: tuple[dict[str, JsonValue], ...] = ()
    """JSON schemas, in the form that chat templates and OpenAI's API take."""


@checked(frozen=True)
class Transition(_KnownFields):
    action: str
    """The action that the environment read in the reply, as history shows it."""
    observation: Observation
    valid: bool = True
    """False when the reply was badly formed, which the reward penalises."""
    done: bool = False
    success: bool | None = None
    score: Score | None = None
    """From 0 to 1. The last transition's `success` and `score` are the episode's. Either may stand alone."""
    metrics: Metrics = None
    """Numbers such as a cost, which are summed over the episode."""


class Environment(Protocol):
    """Plays one episode at a time, and is reset for the next.

    If `reset` has a parameter `seed`, it is given the episode's own.

    These methods are optional:
    `succeeded() -> bool` judges an episode that the turn limit ended, which is otherwise lost.
    `planned_reply() -> str` is an expert's reply to the present observation.
    `legal_replies() -> Sequence[str]` are the replies that random play and restricted sampling choose from.
    `hints(seed) -> Sequence[SkillText]` makes up advice, which the expert follows until the episode ends.
    `notes(split) -> Mapping[str, JsonValue]` are facts about the environment, for the record.
    `close()` is called when the environment is discarded.
    """

    def tasks(self, split: str) -> Sequence[Task]: ...

    def reset(self, task: Task) -> Opening: ...

    def step(self, reply: str) -> Transition: ...


@dataclass(frozen=True)
class Trajectory:
    """What happened in an episode, without the skills or the policy's reasoning."""

    opening: Opening
    transitions: Sequence[Transition]

    @property
    def observations(self) -> list[Observation]:
        """The observation before each action, then the last one."""
        return [self.opening.observation, *(transition.observation for transition in self.transitions)]

    @property
    def done(self) -> bool:
        return bool(self.transitions) and self.transitions[-1].done

    @property
    def success(self) -> bool:
        """Where the environment gives only a score, it takes a full one."""
        if not self.transitions:
            return False
        last = self.transitions[-1]
        return last.score == 1 if last.success is None else last.success

    @property
    def score(self) -> float:
        """Where the environment gives none, it is 1 for a success and otherwise 0."""
        given = self.transitions[-1].score if self.transitions else None
        return float(self.success) if given is None else given

    @property
    def metrics(self) -> dict[str, float]:
        given = [transition.metrics for transition in self.transitions if transition.metrics]
        return {name: sum(each.get(name, 0) for each in given) for name in sorted(set().union(*given))}


@dataclass(frozen=True)
class Failure:
    """A failed episode to reflect on, and a solved one of the same task if its group had one."""

    failed: Trajectory
    solved: Trajectory | None
    seed: int


@checked(frozen=True)
class Reflection(_KnownFields):
    shown: str
    """Everything that the reflector was given."""
    reply: str | None = None
    error_turn: int | None = None
    """Where the episode first went wrong, counting from 1."""
    task_skill: SkillText | None = None
    step_skill: SkillText | None = None
    problem: str | None = None
    """Why a skill is missing: the reply never came, or all or part of it was unusable."""
    tokens: int = 0
    """What the reflector read and wrote, for the record of costs."""


class Example(NamedTuple):
    family: str
    trajectory: Trajectory


@dataclass(frozen=True)
class Study:
    """Episodes to draw up to `count` skills from, each for one of `families`. None means every family."""

    examples: Sequence[Example]
    families: Sequence[str | None]
    known: Sequence[SkillText]
    count: int
    seed: int


@checked(frozen=True)
class Lesson(_KnownFields):
    text: SkillText
    family: Name | None


@checked(frozen=True)
class Distillation(_KnownFields):
    """The other fields are as a `Reflection`'s."""

    shown: str
    reply: str | None = None
    lessons: tuple[Lesson, ...] = ()
    problem: str | None = None
    tokens: int = 0


@dataclass
class Proposals:
    """What came of reflecting on a step."""

    candidates: list[Candidate] = field(default_factory=list)
    failures: list[FailedReflection] = field(default_factory=list)
    tokens: int = 0
    seconds: float = 0.0


class Reflector(Protocol):
    def reflect(self, failures: Sequence[Failure]) -> Sequence[Reflection]:
        """One reflection for each failure, in order. A call that fails sets `problem`; it does not raise."""
        ...

    def distil(self, studies: Sequence[Study]) -> Sequence[Distillation]:
        """Likewise. SkillRL calls this one alone, and the other methods never do."""
        ...


@dataclass(frozen=True)
class TokenTurn:
    """One call of the policy, as token ids. vLLM also gives the log-probabilities that it sampled with.

    Where the reply was drawn among the legal ones, `allowed` has the tokens that were possible at each place.
    """

    prompt: list[int]
    reply: list[int]
    logprobs: list[float] | None = None
    allowed: Sequence[tuple[int, ...]] = ()
    teacher_prompt: Sequence[int] = ()
    """For SDAR's loss: the prompt as it would have been with the library's skills."""


@dataclass(frozen=True)
class Rollout:
    """A played episode: the ledger's side of it, the environment's and, if it played, the policy's."""

    episode: Episode
    trajectory: Trajectory
    turns: Sequence[TokenTurn]
    reward: float
    restarts: int = 0
    """How often its environment failed, so that it was begun again."""
    tokens: int = 0
    """What its player read and wrote."""
    skills: Sequence[SkillText] = ()
    """Those that were in any of its prompts."""
    replies: Sequence[str] = ()
    teacher_skills: Sequence[tuple[Sequence[SkillText], Sequence[SkillText]]] = ()
    """For SDAR's loss: at each turn, the task-level and step-level skills that the library would serve."""
    shown: Sequence[str] = ()
    """Each turn's prompt as text. It is empty where a conversation only grew."""
    given: Sequence[tuple[Sequence[SkillText], Sequence[SkillText]]] = ()
    """At each turn, its task-level and its step-level skills."""


Group = Sequence[Rollout]
