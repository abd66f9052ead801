"""A simulation through the ledger's own selection, traffic and rules, without the time that storing takes."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

from ledger import Adviser, CachedEmbedder, Candidate, Episode, LibraryView, SkillText, settings_for
from ledger.core import events as ev
from ledger.retrieval.in_play import CachedSkill
from ledger.retrieval.skill_cache import SkillCache
from ledger.rules import RULES_VERSION
from ledger.state.decide import decide, decide_import
from ledger.state.episodes import EpisodeState, evidence
from ledger.state.facts import Facts
from ledger.state.history import History
from ledger.state.library import Library, evolve
from ledger.state.traffic import Closing, Traffic
from ledger.storage.records import GENESIS
from ledger.storage.store import Store
from trainer.simulation.play import Simulator
from trainer.simulation.results import RunResult, run_result
from trainer.simulation.world import World


def simulate_unstored(world: World, seed: int) -> RunResult:
    """Gives what `simulate` gives, which a test holds it to."""
    simulator = Simulator(world, seed)
    ledger = _Unstored(simulator, seed)
    return run_result(simulator.truth, simulator.play(ledger), ledger.library, ledger.judged)


class _EmptyStore:
    head = GENESIS

    def rows(self, *_: object, **__: object) -> list[Any]:
        return []

    def texts(self, digests: object) -> dict[str, Any]:
        return {}


class _Unstored:
    def __init__(self, simulator: Simulator, seed: int) -> None:
        store, rules = cast(Store, _EmptyStore()), simulator.truth.world.rules
        self._embedder, self._clock = CachedEmbedder(simulator.wording), simulator.outcomes.clock
        self._cache, self._traffic = SkillCache(store, self._embedder), Traffic(History(store))
        self._facts, self._view = Facts(), cast(LibraryView | None, None)
        self._adviser: Adviser | None = None
        self.judged: list[tuple[int, ev.EvidenceAdded | ev.VerdictChanged]] = []
        name = self._embedder.name
        start = ev.RunStarted(
            rules=rules,
            rules_version=RULES_VERSION,
            settings=settings_for(rules, simulator.settings, name),
            seed=seed,
            embedder=name,
            config={},
            notes={},
        )
        self.library = evolve(Library(), start)

    @property
    def adviser(self) -> Adviser:
        if self._adviser is None:
            self._view = LibraryView(self.library, self._cache.in_play(self.library), self._view)
            self._adviser = Adviser(self._view, self._embedder)
        return self._adviser

    def import_skills(self, candidates: Sequence[Candidate], *, author: str, reason: str) -> None:
        facts = Facts(proposals=self._proposed(candidates))
        nearest = self._cache.likeness(self.library, facts.proposals).nearest
        self._evolve([*facts.proposals, *decide_import(self.library, facts, self.library.rules, nearest)])

    def start_episode(self, task: str, *, family: str, policy: str | None, id: str) -> Episode:
        return Episode(id, self.library.step + 1, id, task, family, None, size=1, policy=policy)

    def task_skills(self, episodes: Sequence[Episode]) -> list[list[SkillText]]:
        return self._handed_out(episodes, self.adviser.task_skills(episodes))

    def step_skills(self, episodes: Sequence[Episode], observations: Sequence[str]) -> list[list[SkillText]]:
        return self._handed_out(episodes, self.adviser.step_skills(episodes, observations))

    def record(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            if episode.is_ungrouped:
                self._traffic.accept(self.library.step + 1, _state(episode))
            else:
                self._facts.add(evidence(_state(episode)))

    def close_step(self, candidates: Sequence[Candidate]) -> None:
        library, facts, rules = self.library, self._facts, self.library.rules
        closing = Closing(library.step + 1, self._clock(), rules.settings.patience_hours, RULES_VERSION)
        facts.add([*self._traffic.due(closing), *self._proposed(candidates)])
        self._traffic.close(closing)
        nearest = self._cache.likeness(library, facts.proposals).nearest
        self._facts = Facts()
        self._evolve([*facts.proposals, *decide(library, facts, rules, nearest)])

    def _handed_out(self, episodes: Sequence[Episode], texts: list[list[SkillText]]) -> list[list[SkillText]]:
        self.record(episodes)
        return texts

    def _proposed(self, candidates: Sequence[Candidate]) -> list[ev.SkillProposed]:
        cards = self._cache.embedded([CachedSkill(each.text, None, None) for each in candidates])
        proposals = []
        for each, card in zip(candidates, cards, strict=True):
            assert each.id is not None
            family, source = each.family if each.level == "task" else None, ev.Source(each.origin.author)
            proposals.append(
                ev.SkillProposed(skill=each.id, level=each.level, family=family, text=each.id, source=source)
            )
            self._cache.remember(proposals[-1], card)
        return proposals

    def _evolve(self, events: Iterable[ev.Event]) -> None:
        self._adviser, step = None, self.library.step + 1
        for event in events:
            evolve(self.library, event)
            if isinstance(event, ev.EvidenceAdded | ev.VerdictChanged):
                self.judged.append((step, event))


def _state(episode: Episode) -> EpisodeState:
    name, result = episode.id, episode.outcome
    begun = ev.EpisodeBegun(
        episode=name,
        group=None if episode.is_ungrouped else episode.group,
        family=episode.family,
        policy=episode.policy,
        reserved=episode.reserved,
    )
    report = ev.OutcomeReported(episode=name, outcome=result.success, score=result.score) if result else None
    return EpisodeState(episode.step, begun, tuple(episode.assignments.values()), report=report)
