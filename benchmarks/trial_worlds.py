"""Simulated agents, and the two ways to test their skills. The trial is played by the product's own rules."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtr

from ledger.core.settings import Settings
from ledger.core.verdicts import NO_VERDICT, Evidence, Moments, Verdict
from ledger.rules import verdicts
from ledger.rules.confidence import EffectObservation, moments_of, total
from ledger.rules.evidence import Span
from ledger.rules.observations import adjusted
from ledger.rules.trial import goes_first
from ledger.trial.design import PER_RUN, Design, Flags, Floats, Indices, Pair, PastPairs, round_size

SETTINGS = Settings()


@dataclass(frozen=True)
class World:
    """On the log-odds of success: each task's `ease`, and each skill's `effects` by task.

    Each of the `interactions` adds its amount to the runs that have both skills.
    """

    ease: Floats
    effects: Floats
    interactions: tuple[tuple[int, int, float], ...] = ()

    @property
    def skills(self) -> int:
        return int(self.effects.shape[1])

    @property
    def real(self) -> Flags:
        """The skills that change any task's chance."""
        return np.isin(range(self.skills), [each[:2] for each in self.interactions]) | self.effects.any(
            axis=0
        )

    def chances(self, given: Flags) -> Floats:
        """For each set of skills, on each task."""
        chances: Floats = expit(self.ease + (given - 0.5) @ self.effects.T + self._together(given))
        return chances

    def play(self, rng: np.random.Generator, tasks: Indices, given: Flags) -> Floats:
        """`given` is by task, run and skill."""
        own = self.ease[tasks, None] + np.einsum("trs,ts->tr", given - 0.5, self.effects[tasks])
        return np.asarray(rng.random(own.shape) < expit(own + self._together(given)[..., 0]), float)

    def _together(self, given: Flags) -> Floats:
        both = (amount * (given[..., [a]] & given[..., [b]]) for a, b, amount in self.interactions)
        together: Floats = np.zeros((*given.shape[:-1], 1)) + np.sum([*both], axis=0)
        return together

    def gains(self, given: Flags) -> Floats:
        """What each skill adds to each set of the others, on average over all the tasks."""
        gains = np.zeros(given.shape)
        for skill in np.flatnonzero(self.real):
            own = np.arange(self.skills) == skill
            gains[..., skill] = (self.chances(given | own) - self.chances(given & ~own)).mean(axis=-1)
        return gains


def _world(rng: np.random.Generator, skills: int = 20, tasks: int = 30, real: int = 5) -> World:
    signs = np.resize([1, -1, 1, -1, 1], real)
    effects = np.pad(signs * rng.uniform(0.7, 0.9, real), (0, skills - real))
    return World(rng.normal(rng.uniform(-0.5, 0.5), 1.5, tasks), np.tile(effects, (tasks, 1)))


def _stuck(rng: np.random.Generator) -> World:
    world = _world(rng)
    world.ease[:18] = rng.choice([-12, 12], 18)
    return World(world.ease, 1.5 * world.effects)


def _specialists(rng: np.random.Generator) -> World:
    world = _world(rng)
    return World(world.ease, 4 * world.effects * (rng.permuted(np.indices((30, 20))[0], axis=0) < 10))


def _redundant(rng: np.random.Generator) -> World:
    """The first skill and the third say the same."""
    world = _world(rng)
    world.effects[:, [0, 2]] = 1.6
    return World(world.ease + 0.4, world.effects, ((0, 2, -1.6),))


def _complements(rng: np.random.Generator) -> World:
    """Two skills, each of which adds nothing unless the other is there."""
    world = _world(rng, skills=4, real=0)
    return World(world.ease - 1, world.effects, ((0, 1, 2.0),))


def _conflicts(rng: np.random.Generator) -> World:
    """Two skills each help alone, and undo that together."""
    world = _world(rng, skills=4, real=0)
    world.effects[:, :2] = 0.6
    return World(world.ease + 0.5, world.effects, ((0, 1, -2.4),))


WORLDS: dict[str, Callable[[np.random.Generator], World]] = {
    "20 skills": _world,
    "20 skills, 18 of 30 tasks never differ": _stuck,
    "20 skills, each for a third of the tasks": _specialists,
    "20 skills, two of them redundant": _redundant,
    "20 skills, 1,000 tasks": lambda rng: _world(rng, tasks=1000),
    "60 skills": lambda rng: _world(rng, skills=60),
    "1 skill": lambda rng: _world(rng, skills=1, real=1),
    "4 skills, two need each other": _complements,
    "4 skills, two in conflict": _conflicts,
    "20 useless skills": lambda rng: _world(rng, real=0),
}


class Look(NamedTuple):
    """After a round. `truth` is each skill's effect on all the tasks, beside the skills that it has met."""

    pairs: PastPairs
    verdicts: list[Verdict]
    truth: Floats


class Judge:
    """The verdicts that a ledger gives, without the ledger. A test holds the two equal."""

    def __init__(self, skills: int) -> None:
        self._known = [Moments()] * skills
        self._discovered: set[int] = set()
        self.verdicts = [NO_VERDICT] * skills

    def add(self, planned: list[Pair], scores: Floats) -> None:
        found: dict[int, list[EffectObservation]] = {}
        for pair, (one, other) in zip(planned, scores.tolist(), strict=True):
            drawn = zip(pair.drawn, pair.first, pair.offsets, strict=True)
            for skill, is_first, offset in compress(drawn, pair.counts):
                gain = one - other if is_first else other - one
                found.setdefault(skill, []).append(adjusted(gain, pair.weight, offset, 2))
        claims = {}
        for skill, observations in found.items():
            self._known[skill] = known = total([self._known[skill], moments_of(observations)])
            claims[skill] = verdicts.Claim(Span(1, 1.0, known, Moments(), Moments()), 1 / len(self._known))
        hopeful = (claim for skill, claim in claims.items() if skill not in self._discovered)
        discoveries = verdicts.count_discoveries(len(self._discovered), hopeful)
        for skill, claim in claims.items():
            fresh = verdicts.verdict_on(claim, discoveries, Evidence(), SETTINGS)
            if fresh.is_decided or not self.verdicts[skill].is_decided:
                self.verdicts[skill] = fresh
            if fresh.excludes_zero:
                self._discovered.add(skill)


def given_in(planned: list[Pair], skills: int) -> Flags:
    given = np.zeros((len(planned), 2, skills), np.bool_)
    for runs, pair in zip(given, planned, strict=True):
        runs[:, pair.held] = True
        runs[:, pair.drawn] = pair.first, np.logical_not(pair.first)
    return given


def trial(world: World, seed: int, per_run: int = PER_RUN) -> Iterator[Look]:
    """Until every skill has a verdict."""

    def coin(step: int, pair: int, skill: int) -> bool:
        return goes_first(seed, step, f"p{pair}", f"s{skill}")

    design = Design(len(world.ease), per_run, SETTINGS.useful_gain, seed, coin)
    rng, judge, past = np.random.default_rng([seed, 0]), Judge(world.skills), PastPairs.none(world.skills)
    step, gained, counted = 0, np.zeros(world.skills), np.full(world.skills, 1e-12)
    while not all(each.is_decided for each in judge.verdicts):
        step += 1
        planned = list(islice(design.pairs(step, past, judge.verdicts), round_size(len(past), jobs=1)))
        tasks, given = np.array([each.task for each in planned]), given_in(planned, world.skills)
        new = PastPairs(
            tasks, np.array([each.weight for each in planned]), given, world.play(rng, tasks, given)
        )
        judge.add(planned, new.scores)
        past += new
        weights = np.zeros(new.sides.shape)
        for own, pair in zip(weights, planned, strict=True):
            own[pair.drawn] = pair.weight * np.array(pair.counts)
        gained += (weights * world.gains(given).mean(axis=1)).sum(axis=0)
        counted += weights.sum(axis=0)
        yield Look(past, list(judge.verdicts), gained / counted)


def leave_one_out(world: World, rng: np.random.Generator, runs: int, controls: int) -> tuple[Floats, Floats]:
    """The signs that it calls, and the true effects. It is read once, with Benjamini and Hochberg's rule.

    Each task is played `controls` times with all the skills, and once without each. Its paired t-test takes
    the mean of the controls for the task.
    """
    sets = np.vstack([~np.eye(world.skills, dtype=np.bool_), np.ones((controls, world.skills), np.bool_)])
    chances = world.chances(sets)
    tasks = np.resize(rng.permutation(len(world.ease)), max(runs // len(sets), 2))
    scores = rng.random((len(sets), len(tasks))) < chances[:, tasks]
    gaps = scores[world.skills :].mean(axis=0) - scores[: world.skills]
    t = gaps.mean(axis=1) / (gaps.std(axis=1, ddof=1) / np.sqrt(len(tasks)) + 1e-9)
    p = 2 * stdtr(len(tasks) - 1, -abs(t))
    passing = np.sort(p)[np.sort(p) <= verdicts.ERROR_RATE * np.arange(1, world.skills + 1) / world.skills]
    return np.sign(t) * (p <= passing.max(initial=-1)), (chances[-1] - chances[: world.skills]).mean(axis=1)
