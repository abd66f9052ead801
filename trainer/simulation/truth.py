"""What is really so in a world: its skills' effects, and the chance that an episode is won."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from statistics import NormalDist
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from trainer.simulation.world import SkillKind, World

Floats: TypeAlias = NDArray[np.float64]
_LOGITS = np.linspace(-30, 30, 6001)
_ECHO_DELAY = 20
_MOST_COMPANIONS = 6


def expit(log_odds: Floats) -> Floats:
    chances: Floats = 1 / (1 + np.exp(-log_odds))
    return chances


def _quantiles(count: int) -> Floats:
    """Of the standard normal distribution, evenly spaced in chance."""
    return np.array([NormalDist().inv_cdf((each + 0.5) / count) for each in range(count)])


class Niche(NamedTuple):
    """A skill is written for one stage of one topic's tasks, and has no effect anywhere else."""

    topic: int
    stage: int


@dataclass(frozen=True)
class Planted:
    """Its effects are on the log-odds of passing its stage. `echo` is the skill whose wording it shares."""

    id: str
    kind: str
    step: int
    niche: Niche
    similarity: float
    first: float
    last: float
    change: tuple[float, float]
    needs_partner: bool
    echo: str | None

    def effect(self, step: int) -> float:
        start, end = self.change
        if step >= end or step <= start:
            return self.last if step >= end else self.first
        return self.first + (self.last - self.first) * (step - start) / (end - start)

    @property
    def ever_harms(self) -> bool:
        return min(self.first, self.last) < 0

    @property
    def is_useless(self) -> bool:
        return self.first == self.last == 0


class Truth:
    """Drawn from the seed alone, so that every rule set meets the same skills."""

    def __init__(self, world: World, seed: int) -> None:
        self.world, self._rng = world, np.random.default_rng([seed, 0])
        self._difficulties = world.task_spread * _quantiles(200)
        self._curve = expit(_LOGITS[:, None] + self._difficulties).mean(axis=1)
        self._start, self._end = self._logit(world.success), self._logit(world.final_success or world.success)
        families = self.family_of(world.topics - 1) + 1
        self._ease = world.family_spread * _quantiles(families)
        self.niches = [Niche(t, s) for t in range(world.topics) for s in range(world.stages)]
        self.skills: dict[str, Planted] = {}
        self._plant_all()
        self._useless = {name for name, skill in self.skills.items() if skill.is_useless}
        self._log_odds = lru_cache(maxsize=2**12)(self._worked_out)

    def family_of(self, topic: int) -> int:
        return topic // self.world.topics_per_family

    def log_odds(self, niche: Niche, injected: Sequence[str], step: int) -> float:
        """Of passing the stage, in a task of middling difficulty."""
        return self._log_odds(niche, tuple(sorted({*injected} - self._useless)), step)

    def _worked_out(self, niche: Niche, injected: tuple[str, ...], step: int) -> float:
        skills = [skill for skill in map(self.skills.__getitem__, injected) if skill.niche == niche]
        paired = sum(skill.needs_partner for skill in skills) > 1
        effects = [skill.effect(step) for skill in skills if paired or not skill.needs_partner]
        gains = [effect for effect in effects if effect > 0]
        shared = self.world.overlap * (sum(gains) - max(gains, default=0))
        learned = (self._end - self._start) * step / self.world.steps
        return self._start + learned + float(self._ease[self.family_of(niche.topic)]) + sum(effects) - shared

    def success(self, topic: int, given: Sequence[Sequence[str]], step: int) -> float:
        """Over all of a topic's tasks, with these skills injected at each stage."""
        passes = [self._passes(Niche(topic, stage), skills, step) for stage, skills in enumerate(given)]
        return float(np.prod(passes, axis=0).mean())

    def utility(self, name: str, selected: Sequence[Sequence[str]], chance: float, step: int) -> float:
        """Where its stage is reached, with the other skills selected at each stage injected by chance."""
        topic, own = self.skills[name].niche

        def passes(stage: int, sure: Sequence[str] = ()) -> Floats:
            others = [each for each in selected[stage] if each != name and each not in self._useless]
            del others[_MOST_COMPANIONS:]
            terms = (
                chance**size
                * (1 - chance) ** (len(others) - size)
                * self._passes(Niche(topic, stage), [*sure, *some], step)
                for size in range(len(others) + 1)
                for some in combinations(others, size)
            )
            return sum(terms, np.zeros_like(self._difficulties))

        stages = [np.ones_like(self._difficulties), *map(passes, range(self.world.stages))]
        reached, after = np.prod(stages[: own + 1], axis=0), np.prod(stages[own + 2 :], axis=0)
        return float((reached * (passes(own, [name]) - stages[own + 1]) * after).sum() / reached.sum())

    def _passes(self, niche: Niche, injected: Sequence[str], step: int) -> Floats:
        return expit(self.log_odds(niche, injected, step) + self._difficulties)

    def _logit(self, success: float) -> float:
        return float(np.interp(success, self._curve, _LOGITS))

    def _plant_all(self) -> None:
        world, rng = self.world, self._rng
        for niche in self.niches:
            for kind in world.starting:
                self._plant(kind, 0, niche)
        shares = np.array([kind.share for kind in world.kinds.values()])
        for step in range(world.steps + 1):
            for _ in range(world.proposals if step else world.skills):
                kind = list(world.kinds)[rng.choice(len(shares), p=shares / shares.sum())]
                self._plant(kind, step, self.niches[rng.integers(len(self.niches))])

    def _plant(self, name: str, step: int, niche: Niche) -> None:
        kind, rng, number = self.world.kinds[name], self._rng, len(self.skills) + 1
        echo = self._echoed(kind, step)
        first = self._effect(kind.effect, -1 if kind.either_sign and rng.random() < 0.5 else 1)
        self.skills[f"k{number}"] = Planted(
            id=f"k{number}",
            kind=name,
            step=step,
            niche=echo.niche if echo else niche,
            similarity=rng.uniform(*kind.similarity),
            first=first,
            last=self._effect(kind.later) if kind.later else first,
            change=kind.change,
            needs_partner=kind.needs_partner,
            echo=echo.id if echo else None,
        )

    def _echoed(self, kind: SkillKind, step: int) -> Planted | None:
        if kind.echoes is None:
            return None
        older = [s for s in self.skills.values() if s.kind == kind.echoes and s.step <= step - _ECHO_DELAY]
        return older[self._rng.integers(len(older))] if older else None

    def _effect(self, gains: tuple[float, float], sign: int = 1) -> float:
        return self._logit(self.world.success + sign * self._rng.uniform(*gains)) - self._start
