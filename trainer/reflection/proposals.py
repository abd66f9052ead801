"""From a step's failures to candidate skills."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from ledger import Candidate, FailedReflection, Level, Origin, SkillText
from trainer.seeds import seed_for
from trainer.types import Failure, Group, Reflector, Rollout


class Proposals(NamedTuple):
    candidates: list[Candidate]
    failures: list[FailedReflection]


def weakest_groups(groups: Sequence[Group], count: int) -> list[Group]:
    """Up to `count` groups with a failure: the lowest success first, and ties in group order."""

    def wins(group: Group) -> int:
        return sum(rollout.trajectory.success for rollout in group)

    return sorted((group for group in groups if wins(group) < len(group)), key=wins)[:count]


def reflect_on(groups: Sequence[Group], reflector: Reflector, author: str, seed: int) -> Proposals:
    """One reflection for each group, on one of its failures, beside its shortest success if it has one."""
    seeds = [seed_for(seed, "reflection", group[0].episode.step, group[0].episode.group) for group in groups]
    pairs = [_pair(group, random.Random(each)) for group, each in zip(groups, seeds, strict=True)]
    failures = [
        Failure(failed.trajectory, solved.trajectory if solved else None, each)
        for (failed, solved), each in zip(pairs, seeds, strict=True)
    ]
    proposals = Proposals([], [])
    for (failed, solved), reflection in zip(
        pairs, reflector.reflect(failures) if failures else [], strict=True
    ):
        read = tuple(rollout.episode.id for rollout in (failed, solved) if rollout)
        origin = Origin(author, read, reflection.shown, reflection.reply, reflection.error_turn)
        texts: dict[Level, SkillText | None] = {"task": reflection.task_skill, "step": reflection.step_skill}
        proposals.candidates.extend(
            Candidate(level=level, text=text, family=failed.episode.family, origin=origin)
            for level, text in texts.items()
            if text
        )
        if reflection.problem:
            proposals.failures.append(FailedReflection(origin, reflection.problem))
    return proposals


def _pair(group: Group, rng: random.Random) -> tuple[Rollout, Rollout | None]:
    # At random, since the first failure would nearly always be a reserved episode.
    failed = rng.choice([rollout for rollout in group if not rollout.trajectory.success])
    solved = (rollout for rollout in group if rollout.trajectory.success)
    return failed, min(solved, key=lambda rollout: len(rollout.turns), default=None)
