"""A world's texts, and an embedder that gives them the similarities that were planted."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ledger import Candidate, Origin, SkillText, step_query
from trainer.simulation.truth import Floats, Niche, Planted, Truth

WORDINGS = 8
"""How many ways each topic's task is worded. They differ enough to reorder skills of like similarity."""
MIN_SIMILARITY = 0.5
_NOISE_AXES, _QUERY_NOISE, _ECHO_NOISE = 16, 0.2, 0.3
_Vector = NDArray[np.float32]


class Wording:
    name = "planted"

    def __init__(self, truth: Truth, seed: int) -> None:
        self._truth, self._rng = truth, np.random.default_rng([seed, 1])
        self._axes = {niche: axis for axis, niche in enumerate(truth.niches)}
        self._size = len(self._axes) + truth.family_of(truth.world.topics - 1) + 1 + _NOISE_AXES
        self._vectors: dict[str, _Vector] = {}
        for niche in truth.niches:
            for wording in range(WORDINGS):
                query = self.task(niche.topic, wording)
                if truth.world.level == "step":
                    query = step_query(query, self.observation(niche.stage))
                self._vectors[query] = self._near(niche, 1 - _QUERY_NOISE**2 / 2)
        self.candidates: dict[str, Candidate] = {}
        for skill in truth.skills.values():
            self.candidates[skill.id] = self._candidate(skill)

    def embed(self, texts: Sequence[str]) -> list[_Vector]:
        return [self._vectors[text] for text in texts]

    def task(self, topic: int, wording: int) -> str:
        return f"Topic {topic}, in wording {wording}"

    def observation(self, stage: int) -> str:
        return f"Stage {stage}"

    def family(self, topic: int) -> str:
        return f"family {self._truth.family_of(topic)}"

    def _candidate(self, skill: Planted) -> Candidate:
        topic, stage = skill.niche
        text = SkillText(
            title=f"{skill.kind} {skill.id}",
            principle=f"Simulated: {skill.first:+.2f} in log-odds at first, {skill.last:+.2f} at last.",
            when_to_apply=f"Topic {topic}, stage {stage} ({skill.id})",
        )
        whole = _unit(self._rng.normal(size=self._size))
        if skill.echo:
            whole = _unit(self._vectors[self.candidates[skill.echo].text.whole] + _ECHO_NOISE * whole)
        self._vectors |= {
            text.whole: whole,
            text.when_to_apply: self._near(skill.niche, skill.similarity),
        }
        return Candidate(
            id=skill.id,
            level=self._truth.world.level,
            family=self.family(topic),
            text=text,
            origin=Origin("the simulator"),
        )

    def _near(self, niche: Niche, cosine: float) -> _Vector:
        kinship, vector = self._truth.world.kinship, np.zeros(self._size)
        vector[self._axes[niche]] = cosine * np.sqrt(1 - kinship)
        vector[len(self._axes) + self._truth.family_of(niche.topic)] = cosine * np.sqrt(kinship)
        vector[-_NOISE_AXES:] = np.sqrt(1 - cosine**2) * _unit(self._rng.normal(size=_NOISE_AXES))
        return _unit(vector)


def _unit(vector: Floats | _Vector) -> _Vector:
    exact = vector.astype(np.float64)
    return (exact / np.linalg.norm(exact)).astype(np.float32)
