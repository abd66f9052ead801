"""Stages 2 and 3 of Algorithm 1: from a step's facts to the events that follow from them.

A step visits the skills that it used, and those whose standing can change without use.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import fsum
from typing import NamedTuple

from ledger.core import events as ev
from ledger.core.families import family_key
from ledger.core.skills import LEVELS, Level, is_free_of
from ledger.rules.lifecycle import compare
from ledger.rules.metrics import updated_sums
from ledger.rules.scoring import family_baseline, step_discount
from ledger.rules.types import AssignedEpisode, Exit, Rules, Standing, not_loaded
from ledger.state.admission import SYNC_RULE, AdmissionContext, Nearest, Pools, admit, recorded_nearest
from ledger.state.facts import Facts
from ledger.state.judging import Judged, judge
from ledger.state.library import TRIAL_RULE, Baseline, Library, is_spared

CLOSING_PARTS: tuple[ev.Part, ...] = ("admission", "bench", "exits", "evictions", "worth")


class Measured(NamedTuple):
    """What a step's facts show, before anything is decided."""

    discount: float
    updates: list[ev.StatisticsUpdated]
    baselines: list[ev.BaselineUpdated]
    judged: Judged

    @property
    def events(self) -> list[ev.Derived]:
        return [
            ev.EvidenceDiscounted(factor=self.discount),
            *self.updates,
            *self.baselines,
            *self.judged.events,
        ]


def measure(library: Library, facts: Facts, rules: Rules) -> Measured:
    discount = _discount(library, facts, rules)
    return Measured(
        discount,
        list(_track(library, facts, discount, rules)),
        list(_track_families(library, facts, discount, rules)),
        judge(library, facts, discount, rules),
    )


def decide(
    library: Library, facts: Facts, rules: Rules, nearest: Nearest = recorded_nearest
) -> list[ev.Derived]:
    """The events that close the library's next step. The library itself is left as it is."""
    if rules.not_loaded and rules.lacks(*CLOSING_PARTS):
        raise not_loaded(rules.not_loaded)
    step, pools, measured = library.step + 1, Pools(library, rules), measure(library, facts, rules)
    discount, updates, baselines, judged = measured
    standings = _Standings(library, updates, baselines, judged, discount, rules)

    beaten = list(_end_trials(library, judged, standings, rules))
    for each in beaten:
        pools.discard(each.skill)
    at_risk = (name for level in LEVELS for name in library.within_reach(rules.exits, level, rules))
    met = list(_exits(standings.of(*standings.used, *judged.evidence, *at_risk), pools, rules.exits, rules))
    exits = [*beaten, *_leave(library, met, pools, rules)]
    movable = filter(pools.level_of, (*standings.used, *library.benched))
    benchings = list(_bench(standings.of(*movable), rules))
    context = _context(library, step, pools, standings.__getitem__, [*exits, *benchings], rules)
    admissions = list(admit(facts.proposals, context, rules, nearest))
    staying = pools.without(met)
    crowded_out = list(_exits(_surplus(library, standings, staying, rules), staying, rules.evictions, rules))
    evictions = _leave(library, crowded_out, pools, rules)

    closed = ev.StepClosed(
        step=step,
        episodes=len(facts.episodes),
        successes=sum(bool(episode.success) for episode in facts.episodes),
        total_score=_total_score(facts.episodes),
        assignments=len(facts.assignments),
        uncounted=sum(assignment.skill not in library.members for assignment in facts.assignments),
        admitted=sum(isinstance(event, ev.SkillAdmitted) for event in admissions),
        pools={level: pools.sizes[level] for level in LEVELS},
        discount=discount,
    )
    return [*measured.events, *exits, *benchings, *admissions, *evictions, closed]


def decide_import(
    library: Library, facts: Facts, rules: Rules, nearest: Nearest = recorded_nearest
) -> list[ev.Derived]:
    """An import has no cap and advances no step."""

    def standing(name: str) -> Standing:
        return library.standing(library.members[name], rules)

    deleted = [
        ev.SkillExited(
            skill=name,
            step=library.step,
            fate="deleted",
            rule=SYNC_RULE,
            conditions=(),
            estimate=standing(name).estimate,
        )
        for name in facts.deletes
        if name in library.members
    ]
    context = _context(library, library.step, Pools(library, rules).without(deleted), standing, [], rules)
    return [*deleted, *admit(facts.proposals, context._replace(capped=False), rules, nearest)]


def _total_score(episodes: Sequence[ev.EpisodeFinished]) -> float | None:
    is_graded = any(each.score is not None for each in episodes)
    return fsum(each.effective_score for each in episodes) if is_graded else None


def _discount(library: Library, facts: Facts, rules: Rules) -> float:
    seconds = 0.0 if facts.time is None or library.time is None else max(facts.time - library.time, 0.0)
    return step_discount(len(facts.episodes), seconds, rules.settings)


def _track(library: Library, facts: Facts, discount: float, rules: Rules) -> Iterator[ev.StatisticsUpdated]:
    episodes = {episode.episode: episode for episode in facts.episodes}
    assigned: defaultdict[str, list[AssignedEpisode]] = defaultdict(list)
    for assignment in facts.assignments:
        if assignment.draw != "paired":  # it compares two versions, and not a skill with its absence
            assigned[assignment.skill].append(AssignedEpisode(assignment, episodes[assignment.episode]))
    unaided: defaultdict[str, list[float]] = defaultdict(list)
    for episode in facts.episodes:
        if episode.reserved == "both":
            unaided[episode.group].append(episode.effective_score)
    keeps_metrics = rules.version > 1 and rules.measures == "skill"
    for name in library.in_order(filter(library.members.__contains__, assigned)):
        skill = library.members[name]
        arms = rules.scoring.tally(assigned[name], skill.level, unaided)
        discounted = rules.scoring.discount(skill.statistics, discount)
        if rules.carried_over:
            discounted = rules.carried_over(discounted, skill.level)
        statistics = rules.scoring.update(discounted, skill.level, arms, rules.settings)
        metrics = updated_sums(skill.metrics, assigned[name]) if keeps_metrics else {}
        yield ev.StatisticsUpdated(skill=name, arms=arms, statistics=statistics, metrics=metrics)


def _track_families(
    library: Library, facts: Facts, discount: float, rules: Rules
) -> Iterator[ev.BaselineUpdated]:
    same = family_key if rules.version > 1 else str
    unaided: defaultdict[str, list[ev.EpisodeFinished]] = defaultdict(list)
    for episode in facts.episodes:
        if is_free_of(episode.reserved, "task") and episode.family is not None:
            unaided[same(episode.family)].append(episode)
    by_name = {
        library.spelling(min(each.family or "" for each in alike)): alike for alike in unaided.values()
    }
    for family in sorted(by_name):
        old = library.baselines.get(family, Baseline())
        outcomes = [each.effective_score for each in by_name[family]]
        rate, weight = family_baseline(old.rate, discount * old.weight, outcomes)
        yield ev.BaselineUpdated(
            family=family, episodes=len(outcomes), successes=fsum(outcomes), rate=rate, weight=weight
        )


class _Standings(dict[str, Standing]):
    """The members as they stand once this step is tracked. Each is worked out when it is first asked for."""

    def __init__(
        self,
        library: Library,
        updates: Sequence[ev.StatisticsUpdated],
        baselines: Sequence[ev.BaselineUpdated],
        judged: Judged,
        discount: float,
        rules: Rules,
    ) -> None:
        self._library, self._judged, self._discount, self._rules = library, judged, discount, rules
        self._same: Callable[[str], str] = family_key if rules.version > 1 else str
        self._rates = {self._same(baseline.family): baseline.rate for baseline in baselines}
        self.used = {update.skill: update.statistics for update in updates}

    def of(self, *names: str) -> list[Standing]:
        return [self[name] for name in self._library.in_order(names)]

    def __missing__(self, name: str) -> Standing:
        library, scoring = self._library, self._rules.scoring
        skill, step = library.members[name], library.step + 1
        statistics = self.used.get(name) or scoring.discount(skill.statistics, self._discount)
        estimate = scoring.estimate(statistics, skill.level)
        baseline = self._rates.get(self._same(skill.family or ""), library.baseline_rate(skill.family))
        standing = Standing(
            name, skill.level, step - skill.admitted, statistics, estimate, baseline, step, skill.benched
        )
        self[name] = skill.with_own(
            standing, self._judged.evidence.get(name), self._judged.verdicts.get(name)
        )
        return self[name]


def _end_trials(
    library: Library, judged: Judged, standings: _Standings, rules: Rules
) -> Iterator[ev.SkillExited]:
    """The worse of an edit and its old version leaves. Where they hardly differ, the edit stays."""
    for edit in library.in_order(library.edits_on_trial.values()):
        verdict, old = judged.verdicts.get(edit), library.members[edit].against
        assert old is not None
        if library.members[old].erased or (verdict and verdict.is_decided):
            (low, high), found = (verdict.interval, verdict.finding) if verdict else ((-1, 1), "undecided")
            conditions = {
                "helps": [compare("difference_lower_bound", low, ">", 0)],
                "harms": [compare("difference_upper_bound", high, "<", 0)],
                "negligible": [compare("difference_lower_bound", low, ">", -rules.settings.useful_gain)],
            }
            loser = edit if found == "harms" else old
            yield ev.SkillExited(
                skill=loser,
                step=library.step + 1,
                fate="revised",
                rule=TRIAL_RULE,
                conditions=tuple(conditions.get(found, ())),
                estimate=standings[loser].estimate,
            )


def _leave(
    library: Library, met: list[ev.SkillExited], pools: Pools, rules: Rules
) -> list[ev.SkillExited] | list[ev.ExitAdvised]:
    """Take out of `pools` the skills that met an exit, or in an advisory run only say so, once."""
    if rules.settings.advisory:
        return [ev.ExitAdvised(**dict(e)) for e in met if e.fate not in library.members[e.skill].advised]
    for each in met:
        pools.discard(each.skill)
    return met


def _exits(
    standings: Iterable[Standing], pools: Pools, exits: Sequence[Exit], rules: Rules
) -> Iterator[ev.SkillExited]:
    left = pools.without([])
    for standing in standings:
        size = left.load(standing.level)
        met = (each for each in exits if each.is_met(standing, size, rules.settings))
        if left.level_of(standing.skill) and (exit_ := next(met, None)):
            yield ev.SkillExited(
                skill=standing.skill,
                step=standing.step,
                fate=exit_.fate,
                rule=exit_.rule,
                conditions=tuple(exit_.conditions(standing, size, rules.settings)),
                estimate=standing.estimate,
            )
            left.discard(standing.skill)


def _bench(standings: Iterable[Standing], rules: Rules) -> Iterator[ev.SkillBenched | ev.SkillReinstated]:
    if (bench := rules.bench) is None or rules.settings.advisory:
        return
    for each in standings:
        test = bench.relief if each.benched else bench.suspicion
        if all(condition.holds for condition in test(each, rules.settings)):
            yield (ev.SkillReinstated if each.benched else ev.SkillBenched)(
                skill=each.skill,
                step=each.step,
                rule=bench.rule,
                conditions=tuple(test(each, rules.settings)),
            )


def _context(
    library: Library,
    step: int,
    pools: Pools,
    standing: Callable[[str], Standing],
    so_far: Sequence[ev.Derived],
    rules: Rules,
) -> AdmissionContext:
    def estimate(name: str, level: Level) -> ev.Estimate:
        return (
            standing(name).estimate
            if name in library.members
            else rules.scoring.estimate(ev.Statistics(), level)
        )

    removed = (each.skill for each in so_far if isinstance(each, ev.SkillExited) and each.fate == "removed")
    moved = {each.skill for each in so_far if isinstance(each, ev.SkillBenched | ev.SkillReinstated)}
    banned, benched = {*library.banned, *removed}, library.benched ^ moved
    trials = {old: edit for old, edit in library.edits_on_trial.items() if pools.level_of(old)}
    return AdmissionContext(step, pools, banned, benched, trials, estimate, library.is_supplied, capped=True)


def _surplus(library: Library, standings: _Standings, pools: Pools, rules: Rules) -> list[Standing]:
    """The skills that a pool over capacity might lose: the least worth first, and among equals the oldest."""
    crowded = [level for level in LEVELS if pools.load(level) > rules.settings.capacity]
    names = [name for level in crowded for name in library.within_reach(rules.evictions, level, rules)]
    exposure = library.pool_exposure.copy()
    for name, statistics in standings.used.items():
        skill = library.members[name]
        exposure[skill.level] += statistics.exposure - skill.statistics.exposure
        if skill.level in crowded and not is_spared(skill.supplied, rules):
            names.append(name)
    return sorted(
        standings.of(*names),
        key=lambda each: round(rules.worth(each, exposure[each.level], rules.settings), 9),
    )
