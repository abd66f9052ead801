"""SkillRL's teacher: it distils a bank from many episodes, and adds to it where the policy keeps failing."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from ledger import Candidate, FailedReflection, Origin, SkillText
from trainer.config.reflection import SkillRLConfig
from trainer.reflection.proposals import Teacher, success_rate
from trainer.reflection.scrubbing import scrubbed_attempts
from trainer.runtime.seeds import seed_for
from trainer.types import Example, Proposals, Rollout, Study

STUDIED_EPISODES = 10


class _Reading(NamedTuple):
    rollouts: Sequence[Rollout]
    families: Sequence[str | None]
    wanted: int


def distil_bank(rollouts: Sequence[Rollout], teacher: Teacher, config: SkillRLConfig) -> Proposals:
    """General skills from episodes of all families, and each family's from its own."""
    rng = random.Random(seed_for(teacher.seed, "distillation"))
    by_family = {family: _won_and_lost(own, rng) for family, own in _by_family(rollouts).items()}
    mixed = _won_and_lost(_in_turn(list(by_family.values()))[: 2 * STUDIED_EPISODES], rng)
    readings = [
        _Reading(mixed[:STUDIED_EPISODES], [None], config.general_skills),
        *(_Reading(own[:STUDIED_EPISODES], [name], config.family_skills) for name, own in by_family.items()),
    ]
    return _study([each for each in readings if each.wanted], teacher, [], rng, recorded=False)


def evolve_bank(
    rollouts: Sequence[Rollout], known: Sequence[SkillText], teacher: Teacher, config: SkillRLConfig
) -> Proposals:
    """New skills from a few of a training step's failures, in the families whose success is low."""
    step = rollouts[0].episode.step
    weak = [own for own in _by_family(rollouts).values() if success_rate(own) < config.success_below]
    if step % config.every or not weak:
        return Proposals()
    rng = random.Random(seed_for(teacher.seed, "evolution", step))
    lost = [[each for each in own if not each.trajectory.success] for own in rng.sample(weak, len(weak))]
    read = _in_turn([rng.sample(own, len(own)) for own in lost])[: config.failures]
    return _study([_Reading(read, [None, *_by_family(read)], config.new_skills)], teacher, known, rng)


def _study(
    readings: Sequence[_Reading],
    teacher: Teacher,
    known: Sequence[SkillText],
    rng: random.Random,
    recorded: bool = True,
) -> Proposals:
    """Only episodes that are `recorded` in the ledger can be named as a skill's source."""
    studies = [
        Study(_examples(rollouts), families, known, count, rng.getrandbits(32))
        for rollouts, families, count in readings
    ]
    proposals = Proposals()
    for reading, result in zip(readings, teacher.reflector.distil(studies), strict=True):
        read = tuple(each.episode.id for each in reading.rollouts if recorded)
        origin = Origin(teacher.name, read, result.shown, result.reply)
        proposals.candidates += (
            Candidate(level="task", text=lesson.text, family=lesson.family, origin=origin)
            for lesson in result.lessons[: reading.wanted]
        )
        if result.problem:
            proposals.failures.append(FailedReflection(origin, result.problem))
        proposals.tokens += result.tokens
    return proposals


def _examples(rollouts: Sequence[Rollout]) -> list[Example]:
    attempts = scrubbed_attempts([each.trajectory for each in rollouts])
    return [
        Example(each.episode.family or "", attempt) for each, attempt in zip(rollouts, attempts, strict=True)
    ]


def _by_family(rollouts: Sequence[Rollout]) -> dict[str, list[Rollout]]:
    families = defaultdict(list)
    for rollout in rollouts:
        families[rollout.episode.family or ""].append(rollout)
    return families


def _won_and_lost(rollouts: Sequence[Rollout], rng: random.Random) -> list[Rollout]:
    """Shuffled, with wins and losses alternating for as long as there are both."""
    shuffled = rng.sample(rollouts, len(rollouts))
    return _in_turn([[each for each in shuffled if each.trajectory.success == won] for won in (True, False)])


def _in_turn(piles: Sequence[Sequence[Rollout]]) -> list[Rollout]:
    return [rollout for layer in zip_longest(*piles) for rollout in layer if rollout]
