"""One run of a world, through the API that any agent uses."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import exp
from tempfile import TemporaryDirectory
from typing import Protocol

import numpy as np

from ledger import (
    Adviser,
    Candidate,
    Episode,
    Ledger,
    LedgerError,
    Reader,
    Run,
    SkillText,
    locate,
    run_exists,
)
from ledger.core.events import EvidenceAdded, VerdictChanged
from trainer.simulation.delays import DelayedOutcomes
from trainer.simulation.results import Observed, RunResult, run_result
from trainer.simulation.truth import Niche, Truth
from trainer.simulation.wording import MIN_SIMILARITY, WORDINGS, Wording
from trainer.simulation.world import Delays, World


class SimulatedLedger(Protocol):
    """As much of `Ledger` as a simulation calls. The benchmarks supply one that stores nothing."""

    @property
    def adviser(self) -> Adviser: ...
    def import_skills(self, candidates: Sequence[Candidate], *, author: str, reason: str) -> object: ...
    def start_episode(self, task: str, *, family: str, policy: str | None, id: str) -> Episode: ...
    def task_skills(self, episodes: Sequence[Episode]) -> list[list[SkillText]]: ...
    def step_skills(
        self, episodes: Sequence[Episode], observations: Sequence[str]
    ) -> list[list[SkillText]]: ...
    def record(self, episodes: Sequence[Episode]) -> None: ...
    def close_step(self, candidates: Sequence[Candidate]) -> object: ...


def simulate(world: World, seed: int, run: Run | None = None) -> RunResult:
    """Plays the world into a new ledger, which is kept at `run`, and compares the result with the truth."""
    if not run:
        with TemporaryDirectory() as folder:
            return simulate(world, seed, folder)
    if run_exists(run):  # opening it would record the world's embedder and rules in it
        raise LedgerError(f"{locate(run)} already holds a run. A simulation needs a new place.")
    simulator = Simulator(world, seed)
    with Ledger(
        run,
        embedder=simulator.wording,
        rules=world.rules,
        settings=simulator.settings,
        seed=seed,
        notes={"simulated": world.model_dump(mode="json", exclude={"ledger", "rules"})},
        clock=simulator.outcomes.clock,
    ) as ledger:
        observed = simulator.play(ledger)
    with Reader(run) as reader:
        evidence, changes = reader.events(EvidenceAdded), reader.events(VerdictChanged)
        return run_result(simulator.truth, observed, reader.library(), [*evidence, *changes])


class Simulator:
    def __init__(self, world: World, seed: int) -> None:
        self.truth, self.outcomes = Truth(world, seed), DelayedOutcomes(world.traffic or Delays(), seed)
        self.wording = Wording(self.truth, seed)
        self.settings = world.ledger.with_defaults(min_similarity=MIN_SIMILARITY)
        self._world, self._rng, self._observed = world, np.random.default_rng([seed, 2]), Observed()
        self._ids = {candidate.text.title: name for name, candidate in self.wording.candidates.items()}

    def play(self, ledger: SimulatedLedger) -> Observed:
        proposed = defaultdict(list)
        for name, skill in self.truth.skills.items():
            proposed[skill.step].append(self.wording.candidates[name])
        if proposed[0]:
            ledger.import_skills(proposed[0], author="the simulator", reason="The starting skills")
        for step in range(1, self._world.steps + 1):
            self._play_step(ledger, step)
            ledger.close_step(proposed[step])
        self._observed.final = list(self._final_advice(ledger.adviser))
        return self._observed

    def _play_step(self, ledger: SimulatedLedger, step: int) -> None:
        world, rng = self._world, self._rng
        episodes, tasks = [], {}
        count = world.groups * (world.group_size if world.traffic else 1)
        for number in range(count):
            topic, difficulty = (step * count + number) % world.topics, rng.normal(0, world.task_spread)
            for episode in self._start(ledger, topic, step, number):
                episodes.append(episode)
                tasks[episode.id] = topic, difficulty, rng.random(world.stages)
        going = episodes
        ended: dict[str, tuple[bool, float | None]] = {}
        for stage in range(world.stages):
            advice = self._advice(ledger if world.traffic else ledger.adviser, going, stage)
            for episode, given in zip(going, advice, strict=True):
                topic, difficulty, luck = tasks[episode.id]
                niche = Niche(topic, stage)
                chance = 1 / (1 + exp(-self.truth.log_odds(niche, given, step) - difficulty))
                self._observed.add_effects(self.truth, niche, difficulty, episode, given)
                passed, score = self._outcome(chance, float(luck[stage]))
                if not passed or stage == world.stages - 1:
                    ended[episode.id] = passed, score
                    self._observed.add(self.truth, topic, episode)
            going = [episode for episode in going if episode.id not in ended]
        ledger.record(self.outcomes.delivered([(each, *ended[each.id]) for each in episodes]))

    def _outcome(self, chance: float, luck: float) -> tuple[bool, float | None]:
        """A graded episode always passes, and has the chance for its mean score."""
        if (noise := self._world.score_noise) is None:
            return luck < chance, None
        return True, chance + noise * (2 * luck - 1) * min(chance, 1 - chance)

    def _start(self, ledger: SimulatedLedger, topic: int, step: int, number: int) -> list[Episode]:
        world, family = self._world, self.wording.family(topic)
        task = self.wording.task(topic, int(self._rng.integers(WORDINGS)))
        policy = None if world.new_policy is None else "new" if step >= world.new_policy else "old"
        if world.traffic:
            return [ledger.start_episode(task, family=family, policy=policy, id=f"t{step}.{number}")]
        return ledger.adviser.start_group(
            f"g{number}", task, family=family, size=world.group_size, task_id=None, policy=policy
        )

    def _final_advice(self, adviser: Adviser) -> Iterator[tuple[int, Sequence[Sequence[str]]]]:
        for topic in range(self._world.topics):
            tasks, family = [self.wording.task(topic, n) for n in range(WORDINGS)], self.wording.family(topic)
            episodes = [
                adviser.start_evaluation(task, "assisted", family=family, task_id=None) for task in tasks
            ]
            by_stage = [self._advice(adviser, episodes, stage) for stage in range(self._world.stages)]
            yield from ((topic, given) for given in zip(*by_stage, strict=True))

    def _advice(
        self, source: SimulatedLedger | Adviser, episodes: Sequence[Episode], stage: int
    ) -> list[list[str]]:
        texts = (
            source.task_skills(episodes)
            if self._world.level == "task"
            else source.step_skills(episodes, [self.wording.observation(stage)] * len(episodes))
        )
        return [[self._ids[text.title] for text in each] for each in texts]
