"""The mathematics behind verdicts: exactly where that can be done, and else by seeded simulation."""

from collections import Counter
from itertools import product
from math import exp, fsum, log, log1p, prod
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from ledger.core.events import EpisodeFinished, SkillAssigned
from ledger.core.verdicts import AwaitedObservation, Moments
from ledger.rules import evidence, observations, verdicts
from ledger.rules.confidence import STAKES, EffectObservation, least_sum, moments_of, share_of, total
from ledger.rules.types import AssignedEpisode

VALUES = st.lists(st.floats(-1, 1), min_size=1, max_size=30)


def span_of(values, awaited=(), times=1):
    known = total([moments_of(map(EffectObservation, values))] * times)
    low, high = (moments_of(observations.at_worst(awaited, sign)) for sign in (1, -1))
    return evidence.Span(1, 1.0, known, low, high)


def assigned(injected, chance, episode="e"):
    return SkillAssigned(episode=episode, skill="s", injected=injected, probability=chance)


@given(VALUES, st.integers(1, 200), st.floats(0, 12))
def test_the_exact_e_value_rejects_every_sum_below_the_bound(values, times, threshold):
    least = least_sum(span_of(values, times=times).known, threshold)
    log_values = {
        stake: times * fsum(log1p(stake * x) for x in values) - stake * least - threshold for stake in STAKES
    }
    assert fsum(share * exp(min(log_values[stake], 9)) for stake, share in STAKES.items()) >= 1 - 1e-9


def test_no_error_rate_is_spent_twice():
    assert fsum(STAKES.values()) == approx(1)
    assert evidence.FIRST_SHARE + evidence.RENEWAL_SHARE + evidence.POLICY_SHARE == 1
    batches = [(0, 20), (20, 1), (21, 5), (26, 10**12)]
    assert 0.999 < fsum(count * share_of(first, count) for first, count in batches) < 1


@pytest.mark.parametrize("chance", [0.15, 0.5, 0.92])
@pytest.mark.parametrize("expected", [0, 0.3, 1])
def test_an_episodes_observation_has_the_effect_for_its_mean_at_any_chance(chance, expected):
    with_it, without = (
        observations.of_traffic(1, "", [(assigned(injected, chance), score, True)], (expected, 1))[0][0]
        for injected, score in [(True, 0.9), (False, 0.2)]
    )
    assert max(abs(with_it.value), abs(without.value)) <= 1 and with_it.weight == without.weight
    assert chance * with_it.value + (1 - chance) * without.value == approx(0.7 * with_it.weight)


def test_a_group_with_two_chances_is_one_observation_and_hard_episodes_do_not_bias_it():
    chances, unaided = [0.15, 0.15, 0.15, 0.5, 0.5], [0.0, 0.1, 0.2, 0.6, 0.7]
    mean = compared = 0
    for injections in product([False, True], repeat=5):
        episodes = list(zip(injections, chances, unaided, strict=True))
        group = [
            AssignedEpisode(
                assigned(given, chance), EpisodeFinished(episode="e", group="g", score=y + given / 4)
            )
            for given, chance, y in episodes
        ]
        if found := observations.of_group(group):
            likelihood = prod(chance if given else 1 - chance for given, chance, _ in episodes)
            mean, compared = mean + likelihood * found.value, compared + likelihood * found.weight
    assert mean / compared == approx(0.25)


def test_intervals_cover_at_every_look_though_the_chance_follows_the_evidence():
    """At a threshold of 1, a side may miss in 37% of runs. Reading a standard error misses in nearly all."""
    rng, missed, widths = Random(0), [0, 0], []
    for _ in range(60):
        known, mean, lows, highs = Moments(), observations.PRIOR_MEAN, [], []
        for step in range(30):
            chance, unaided = 0.92 if known.first > 0.1 * known.weight else 0.15, 0.1 + step / 40
            injections = [rng.random() < chance for _ in range(10)]
            scored = [
                (assigned(each, chance), rng.random() < unaided + each / 10, True) for each in injections
            ]
            found, _, mean = observations.of_traffic(step, "", scored, mean)
            known = total([known, moments_of(found)])
            span = evidence.Span(1, 1.0, known, Moments(), Moments())
            lows.append(span.lower(1))
            highs.append(span.upper(1))
        missed = [missed[0] + (max(lows) > 0.1), missed[1] + (min(highs) < 0.1)]
        widths.append(highs[-1] - lows[-1])
    assert 0 < max(missed) <= 60 * exp(-1) and max(widths) < 0.6


@given(VALUES, st.lists(st.tuples(st.booleans(), st.floats(0, 1)), min_size=1, max_size=9))
def test_awaited_outcomes_can_only_widen_an_interval(values, outcomes):
    blanks = [AwaitedObservation(1, "", 1.0, 1.0 if given else -1.0, 0.3) for given, _ in outcomes]
    arrived = [blank.slope * (score - 0.3) for blank, (_, score) in zip(blanks, outcomes, strict=True)]
    waiting = span_of(values, blanks, times=20)
    for ending in (span_of(20 * values + arrived), span_of(values, times=20)):
        assert waiting.lower(4) <= ending.lower(4) + 1e-3 and waiting.upper(4) >= ending.upper(4) - 1e-3


def test_a_quiet_score_needs_fewer_episodes_than_a_coin():
    def needed(ten_values):
        return next(10 * n for n in range(1, 999) if span_of(ten_values, times=n).lower(5) > 0)

    assert 5 * needed([0.05, 0.15] * 5) < needed([1] * 4 + [-1] * 3 + [0] * 3)


def test_findings_follow_the_interval():
    intervals = [(0.01, 0.2), (0.01, 0.04), (-0.04, 0.04), (-0.04, -0.01), (-0.06, 0.04), (0, 0.2)]
    assert [verdicts.finding(each, 0.05) for each in intervals] == [
        *("helps", "negligible", "negligible", "harms", "undecided", "undecided")
    ]


def test_skills_that_are_found_lower_the_threshold_and_those_that_are_not_do_not():
    slight, none = (verdicts.Claim(span_of([value], times=80), 1 / 100) for value in (0.1, 0))
    assert not slight.is_discovery(1) and slight.is_discovery(10)
    assert verdicts.count_discoveries(0, [slight, *[none] * 99]) == 0
    assert verdicts.count_discoveries(0, [*[slight] * 10, *[none] * 90]) == 10
    assert verdicts.count_discoveries(9, [slight]) == 10
    assert slight.interval(10**6) == slight.interval(100)


@pytest.mark.parametrize("tasks", [20, 200, 2000])
def test_shuffled_passes_over_the_tasks_do_not_retire_a_skill_that_rescues_one_in_twenty(tasks):
    """That is the trainer's order. The chance is exact, over 600 groups and with the whole error rate."""

    def is_retired(played, rescued):
        known = Moments(played, played, rescued, rescued, rescued, rescued, 0)
        return evidence.Span(1, 1.0, known, Moments(), Moments()).upper(log(40)) < 0.05

    staying, fewest = {0: 1.0}, 0
    for played in range(600):
        passes, place = divmod(played, tasks)
        while is_retired(played + 1, fewest):
            fewest += 1
        after = Counter()
        for rescued, chance in staying.items():
            next_too = ((passes + 1) * tasks // 20 - rescued) / (tasks - place)
            after.update({rescued: chance * (1 - next_too), rescued + 1: chance * next_too})
        staying = {rescued: chance for rescued, chance in after.items() if rescued >= fewest and chance}
    assert fewest > 10 and sum(staying.values()) >= 0.975
