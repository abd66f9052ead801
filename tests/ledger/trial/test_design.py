"""The statistics: valid under adaptation, and the same in the benchmark as in a ledger."""

from itertools import islice, product

import numpy as np
import pytest

from benchmarks.trial import baseline, ours
from benchmarks.trial_worlds import WORLDS, Judge, World, given_in, trial
from ledger.core.verdicts import NO_VERDICT, Verdict
from ledger.rules.observations import adjusted
from ledger.rules.trial import goes_first
from ledger.trial import analysis
from ledger.trial.design import Design, PastPairs, most_drawn, round_size, within_cap
from tests.ledger.trial.helpers import Scripted, scripted_trial, write_inputs

NEGLIGIBLE = Verdict("negligible", (-0.04, 0.04), 0.0)


def played(score, skills, pairs=300, tasks=10):
    """`score` is given the flags of each skill, and the task."""
    first, places = np.random.default_rng(0).random((pairs, skills)) < 0.5, np.arange(pairs) % tasks
    given = np.stack([first, ~first], axis=1)
    return PastPairs(
        places, np.ones(pairs), given, score(np.moveaxis(given, 2, 0), places[:, None]).astype(float)
    )


def design(coin=lambda step, pair, skill: True, tasks=10, per_run=10):
    return Design(tasks, per_run, useful_gain=0.05, seed=0, coin=coin)


def test_over_all_throws_of_the_coins_an_observation_is_the_effect_however_wrong_the_offsets():
    past = played(lambda has, task: 0.6 * has[0] + 0.4 * has[1], skills=3)
    table = np.random.default_rng(1).random((2, 2, 2))
    means = np.zeros(3)
    for throw in product((False, True), repeat=3):
        pair = next(
            design(lambda step, pair, skill, throw=throw: throw[skill]).pairs(1, past, [NO_VERDICT] * 3)
        )
        assert pair.weight < 1 and all(pair.offsets)
        gap = table[tuple(map(int, throw))] - table[tuple(1 - each for each in throw)]
        for skill, offset in enumerate(pair.offsets):
            seen = adjusted(gap if throw[skill] else -gap, pair.weight, offset, 2)
            assert abs(seen.value) <= 1
            means[skill] += seen.value / seen.weight / 8
    assert means == pytest.approx([np.diff(table, axis=skill).mean() for skill in range(3)])


def test_under_the_cap_a_useless_skill_s_observations_average_0_whatever_the_others_do():
    past = played(lambda has, task: 0.6 * has[1] + 0.4 * has[2], skills=6, pairs=40)
    table, seen, sizes = np.random.default_rng(1).random((2,) * 5), [], set()
    for throw in product((False, True), repeat=6):
        capped = design(lambda step, pair, skill, throw=throw: throw[skill], per_run=5)
        pair = next(capped.pairs(1, past, [NO_VERDICT] * 6))
        [given] = given_in([pair], 6).astype(int)
        sizes |= {*given.sum(axis=1)}
        gap = table[tuple(given[0, 1:])] - table[tuple(given[1, 1:])]
        for skill, counts, offset in zip(pair.drawn, pair.counts, pair.offsets, strict=True):
            if skill == 0 and counts:
                seen.append(adjusted(gap if throw[0] else -gap, pair.weight, offset, 2).value)
    assert sum(seen) == pytest.approx(0) and len(seen) == 60 and max(sizes) == 5


def test_no_throw_of_the_coins_passes_the_cap_and_a_coin_that_counts_is_fair():
    counted = 0
    for throw in product((False, True), repeat=7):
        followed, counts = within_cap([*throw], 4)
        assert max(followed.count(False), followed.count(True)) <= 4
        for at in np.flatnonzero(counts):
            other, other_counts = within_cap([each != (n == at) for n, each in enumerate(throw)], 4)
            assert other_counts[at] and np.flatnonzero(np.not_equal(followed, other)).tolist() == [at]
        counted += sum(counts)
    assert counted > 3 * 2**7
    assert [most_drawn(each) for each in (1, 4, 10, 14)] == [1, 4, 14, 21]


def test_tasks_that_never_differ_are_played_less_and_still_count_alike():
    past = played(lambda has, task: (task < 3) & has[0], skills=2)
    planned = list(islice(design().pairs(1, past, [NO_VERDICT] * 2), 1300))
    tasks = [each.task for each in planned]
    assert np.bincount(tasks)[:3].min() >= 1.9 * np.bincount(tasks)[3:].max()
    assert np.ptp(np.bincount(tasks, [each.weight for each in planned])) <= 1


def test_decided_skills_leave_the_draw_and_those_that_help_stay_in_both_runs():
    verdicts = [Verdict("helps", (0.1, 0.4)), Verdict("harms", (-0.4, -0.1)), NEGLIGIBLE, NO_VERDICT, None]
    pair = next(design().pairs(1, PastPairs.none(5), verdicts))
    assert (pair.drawn, pair.held) == ([3], [0])


def test_one_of_several_skills_that_say_the_same_is_kept():
    pairs = played(lambda has, task: has[:5].any(axis=0), skills=7, pairs=1500)
    keep, roles = analysis.to_keep(pairs, [NEGLIGIBLE] * 6 + [NO_VERDICT], 0.05)
    assert keep[0] < 5 and keep[1:] == [6] and roles == {keep[0]: "stand-in"}


def test_a_skill_that_needs_another_is_kept_though_that_one_left_the_draw_early():
    together, later = (
        played(lambda has, task: has[0] & has[1], 4, 40),
        played(lambda has, task: 0 * has[0], 4),
    )
    later.given[:, :, 0] = False
    verdicts = [Verdict("helps", (0.1, 0.9)), NEGLIGIBLE, NEGLIGIBLE, NO_VERDICT]
    keep, roles = analysis.to_keep(together + later, verdicts, 0.05)
    assert (keep, roles) == ([0, 1, 3], {1: "partner"})


def test_no_skill_is_dropped_on_runs_that_all_scored_nothing():
    for score, keep in (0, [0, 1]), (1, []):
        pairs = played(lambda has, task, score=score: np.full(has[0].shape, score), skills=2)
        assert analysis.to_keep(pairs, [NEGLIGIBLE] * 2, 0.05) == (keep, {})


def test_only_skills_that_interact_are_flagged():
    pairs = played(lambda has, task: 0.5 * (has[0] | has[1]) + 0.3 * has[2] + task / 50, skills=5)
    [found] = analysis.interactions(pairs, 0.05)
    assert found[:2] == (0, 1) and found.effect == pytest.approx(-0.5, abs=0.05)


def test_the_benchmark_judges_as_a_ledger_does():
    names = ["s0", "s1", "s2"]
    write_inputs(*names, tasks=4)

    def score(has, task):
        return 0.7 * has[0] + 0.3 * (has[1] & (task < 2))

    agent = Scripted(lambda job: score([name in job.skills for name in names], int(job.task.id[1])), jobs=1)
    results = scripted_trial(agent, max_runs=66)
    judge, past = Judge(3), PastPairs.none(3)
    simulated = design(lambda step, pair, skill: goes_first(0, step, f"p{pair}", names[skill]), tasks=4)
    for step in range(1, 7):
        planned = list(islice(simulated.pairs(step, past, judge.verdicts), round_size(len(past), 1)))
        tasks, given = np.array([each.task for each in planned]), given_in(planned, 3)
        scores = score(np.moveaxis(given, 2, 0), tasks[:, None])
        judge.add(planned, scores)
        past += PastPairs(tasks, np.array([each.weight for each in planned]), given, scores)
    assert judge.verdicts[0].finding == "helps"
    for skill in results.skills:
        assert skill.interval == pytest.approx(judge.verdicts[names.index(skill.id)].interval, abs=2e-4)


def test_the_benchmark_runs_and_its_intervals_hold_the_truth():
    worlds = [World(np.zeros(4), np.tile([2.0, -2.0, 0, 0, 0, 0], (4, 1))) for _ in range(2)]
    runs, false, covered = ours(worlds, range(2), least_runs=0)
    assert (false, covered) == (0, 1) and runs < 400 and baseline(worlds, 0, 2) < 1000
    for make in WORLDS.values():
        assert len(next(trial(make(np.random.default_rng(0)), 0)).pairs) == 5
