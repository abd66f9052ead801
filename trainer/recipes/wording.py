"""What anyone in the workshop can read: its things, its tools and the phrasing of skills, but no recipe."""

from collections.abc import Sequence

from ledger import SkillText
from trainer.types import Observation, Opening

THINGS = (
    "barrel",
    "birdhouse",
    "boat",
    "chair",
    "clock",
    "drum",
    "flute",
    "kite",
    "ladder",
    "lamp",
    "puppet",
    "sled",
)
TOOLS = ("brush", "chisel", "clamp", "drill", "hammer", "saw")
STAGES = ("Only raw timber so far.", "The frame is standing.", "One last touch remains.")
FINISHED = "It is finished."
RECIPE_LENGTH = len(STAGES)

_INSTRUCTIONS = f"Name one tool: {', '.join(TOOLS)}."
_GOAL = "Make a {}."
_STAGE_VERBS = ("Start", "Build", "Finish")


def observation(stage: int) -> Observation:
    """The workpiece once `stage` of the recipe's tools have been used."""
    return Observation((*STAGES, FINISHED)[stage])


def opening(thing: str, stage: int = 0) -> Opening:
    return Opening(_INSTRUCTIONS, _GOAL.format(thing), observation(stage))


def thing_in(goal: str) -> str:
    return goal.split()[-1].removesuffix(".")


def task_skill(thing: str, recipe: Sequence[str]) -> SkillText:
    first, second, third = recipe
    return SkillText(
        title=f"{thing.capitalize()} by {first}, {second}, {third}",
        principle=f"First {first}, then {second}, finally {third}.",
        when_to_apply=_GOAL.format(thing),
    )


def step_skill(thing: str, stage: int, tool: str) -> SkillText:
    return SkillText(
        title=f"{_STAGE_VERBS[stage]} the {thing} with the {tool}",
        principle=f"Now {tool}.",
        when_to_apply=f"{_GOAL.format(thing)} {STAGES[stage]}",
    )
