"""The equations, against values worked by hand."""

import math

import pytest
from pytest import approx

from ledger import LedgerError, Settings
from ledger.core.events import Arms, Condition, EpisodeFinished, Estimate, SkillAssigned, Statistics
from ledger.rules import rule_set
from ledger.rules.assignment import assign_independently, keyed_uniform, reserve_one_per_level
from ledger.rules.lifecycle import compare, harmful, mastered, novel, surplus, within_cap
from ledger.rules.scoring import (
    add_to_sums,
    contrast,
    discount_sums,
    estimate_from_sums,
    family_baseline,
    tally_by_group,
    utility,
)
from ledger.rules.selection import rerank_score, retrieved, select_by_score
from ledger.rules.types import AssignedEpisode, Match, Pool, Posterior, Selected, Standing, Unit

GROUPS = [Arms("a", 2, 2, 2, 1), Arms("b", 1, 0, 3, 3), Arms("c", 0, 0, 4, 1), Arms("d", 5, 5, 0, 0)]


def test_a_contrast_is_a_difference_of_rates_weighted_by_balance():
    assert contrast(GROUPS[0]) == (0.5, 1)
    assert contrast(GROUPS[1]) == (-1, 0.75)
    assert contrast(Arms("e", 3, 2, 5, 1)) == approx((7 / 15, 15 / 8))


def test_trials_are_tallied_by_group_and_arm():
    outcomes = [
        ("b", True, True),
        ("a", False, True),
        ("b", True, False),
        ("b", False, False),
        ("b", True, True),
    ]
    trials = [
        AssignedEpisode(
            SkillAssigned(episode="e", skill="s", injected=injected, probability=0.5),
            EpisodeFinished(episode="e", group=group, success=success),
        )
        for group, injected, success in outcomes
    ]
    assert tally_by_group(trials, "task", {}) == (Arms("a", 0, 0, 1, 1), Arms("b", 3, 2, 1, 0))


def test_one_armed_groups_count_for_exposure_and_mastery_but_not_utility():
    statistics = add_to_sums(Statistics(), "task", GROUPS, Settings())
    assert statistics == Statistics(2, 17, {"W": 1.75, "S": -0.25, "Q": 1.0, "G": 2, "n": 9, "c": 5})
    # Q - S²/W = 27/28, over W(G - 1) = 7/4, is 27/49.
    expected = Estimate(
        2, approx(-1 / 7), approx(27**0.5 / 7), approx(6 / 11), approx((30 / 121 / 12) ** 0.5)
    )
    assert estimate_from_sums(statistics, "task") == expected


def test_sums_are_discounted_and_counts_are_not():
    halved = discount_sums(add_to_sums(Statistics(), "step", GROUPS, Settings()), 0.5)
    assert add_to_sums(halved, "step", GROUPS[:1], Settings()) == Statistics(
        3, 21, {"W": 1.875, "S": 0.375, "Q": 0.75, "G": 2}
    )


def test_a_new_skill_has_no_utility_and_an_even_prior():
    assert estimate_from_sums(Statistics(), "task") == Estimate(0, 0, None, 0.5, approx(12**-0.5))
    assert estimate_from_sums(Statistics(), "step") == Estimate(0, 0, None, None, None)


@pytest.mark.parametrize(
    ("sums", "expected"),
    [
        ((1e-10, 1e-10, 1e-10, 1e-10), (0, None)),
        ((1e-9, 1e-9, 1e-9, 1e-9), (1, None)),
        ((2, 1, 1, 1.99), (0.5, None)),
        ((2, 1, 1, 2 - 1e-12), (0.5, approx(0.5))),
        ((2, 1, 1, 2 - 1e-9), (0.5, approx(0.5))),
        ((4, 2, 2, 5), (0.5, 0.25)),
        ((3, 1, 1 / 3 - 1e-15, 3), (1 / 3, 0)),
    ],
)
def test_utility_at_its_edges(sums, expected):
    assert utility(*sums) == expected


def test_a_baseline_is_a_discounted_rate_with_no_prior():
    assert family_baseline(0, 0, [True, False, False, False]) == (0.25, 4)
    assert family_baseline(0.25, 2, [True, True]) == (0.625, 4)


def test_retrieval_keeps_the_nearest_at_or_above_the_threshold():
    matches = [
        Match(name, cosine, Posterior(0), 0)
        for name, cosine in {"a": 0.5, "b": 0.49, "c": 0.9, "d": 0.6}.items()
    ]
    assert [m.skill for m in retrieved(matches, Settings(min_similarity=0.5))] == ["c", "d", "a"]
    assert [m.skill for m in retrieved(matches, Settings(min_similarity=0.5, candidates=2))] == ["c", "d"]


def test_the_score_mixes_relevance_utility_and_exploration():
    expected = 0.1 * 0.8 + 0.9 * (0.25 + 0.2 * math.sqrt(math.log(100) / 4))
    assert rerank_score(Match("a", 0.6, Posterior(0.25), 3), 99, Settings()) == approx(expected)


def test_selection_prefers_evidence_to_similarity_but_only_among_the_candidates():
    matches = [
        Match("near", 0.9, Posterior(0), 9),
        Match("useful", 0.8, Posterior(0.3), 9),
        Match("new", 0.75, Posterior(0), 0),
        Match("far", 0.7, Posterior(1), 9),
    ]
    selected = select_by_score(matches, Pool(27), Settings(min_similarity=0.7, candidates=3, selected=2))
    assert [(each.skill, each.similarity) for each in selected] == [("useful", 0.8), ("new", 0.75)]
    assert selected[1].score == approx(0.0875 + 0.18 * math.sqrt(math.log(28)))


def test_the_draw_is_the_documented_hash():
    # printf '7\n3\ng0.2\nt1' | sha256sum
    assert keyed_uniform(7, 3, "g0.2", "t1") == (0xEB6F37D9B36160CF >> 11) / 2**53


def test_assignments_follow_p_and_are_independent_across_skills_steps_and_seeds():
    def draws(seed=0, step=1, skill="a"):
        seats = (Unit(seed, step, f"g{number}", None) for number in range(4000))
        return [
            assign_independently(seat, Selected(skill, 1, 1), "task", Settings(injection_probability=0.3))
            for seat in seats
        ]

    assert {(each.probability, each.draw) for each in draws()} == {(0.3, "hashed")}
    assert sum(each.injected for each in draws()) / 4000 == approx(0.3, abs=0.025)
    for others in (draws(seed=1), draws(step=2), draws(skill="b")):
        both = sum(one.injected and other.injected for one, other in zip(draws(), others, strict=True))
        assert both / 4000 == approx(0.09, abs=0.02)


def test_an_assignment_is_injected_only_below_p():
    seat, drawn = Unit(7, 3, "g0.2", None), keyed_uniform(7, 3, "g0.2", "t1")
    assert not assign_independently(
        seat, Selected("t1", 1, 1), "task", Settings(injection_probability=drawn)
    ).injected
    assert assign_independently(
        seat, Selected("t1", 1, 1), "task", Settings(injection_probability=drawn + 1e-9)
    ).injected


def test_a_reserved_episode_is_free_of_one_level_only():
    assert [reserve_one_per_level(place, 4) for place in range(4)] == ["task", "step", None, None]
    seat = Unit(0, 1, "g0.0", "task")
    assert assign_independently(seat, Selected("a", 1, 1), "task", Settings()) == (False, 0, "fixed")
    assert assign_independently(seat, Selected("a", 1, 1), "step", Settings()).draw == "hashed"


@pytest.mark.parametrize(
    ("value", "holding"),
    [(-1e-8, "< <="), (-1e-9, "<= >="), (0, "<= >="), (1e-10, "<= >="), (1e-8, ">= >"), (None, "")],
)
def test_rounding_never_decides_a_condition(value, holding):
    assert [each for each in ("<", "<=", ">=", ">") if compare("x", value, each, 0).holds] == holding.split()


@pytest.mark.parametrize("test", [(1, "==", 1), (1, "<", math.inf), (math.nan, "<", 1)])
def test_a_condition_that_could_not_be_read_back_is_refused(test):
    with pytest.raises(LedgerError, match="cannot be recorded"):
        compare("utility", *test)


def test_each_rule_states_its_numbers_and_thresholds():
    settings = Settings(confidence=3, min_mastery=0.25, capacity=7, min_evidence=12)
    standing = Standing(
        "a", "task", 4, Statistics(evidence=12), Estimate(1.5, -0.5, 0.125, 0.875, 0.125), 0.75, 9
    )
    maturity = [
        Condition("evidence", 12, ">=", 12, True),
        Condition("recent_comparisons", 1.5, ">=", 2, False),
    ]
    no_gain = Condition("utility", -0.5, "<=", 0, True)
    assert list(harmful(standing, 7, settings)) == [
        *maturity,
        Condition("utility_upper_bound", -0.125, "<", 0, True),
    ]
    assert list(mastered(standing, 7, settings)) == [
        *maturity,
        no_gain,
        Condition("mastery_over_minimum", 0.5, ">=", 0.25, True),
        Condition("mastery_over_baseline", 0.5, ">=", 0.75, False),
    ]
    assert list(surplus(standing, 7, settings)) == [
        Condition("pool_size", 7, ">", 7, False),
        *maturity,
        no_gain,
    ]
    assert within_cap(5, settings) == Condition("admitted_this_step", 5, "<", 5, False)
    assert novel(0.9, settings) == Condition("similarity", 0.9, "<", 0.9, False)


def test_the_threshold_follows_the_embedder():
    assert Settings().for_embedder("sentence-transformers/all-MiniLM-L6-v2").min_similarity == 0.2
    assert Settings().for_embedder("Qwen/Qwen3-Embedding-0.6B").min_similarity == 0.7
    assert Settings(min_similarity=0).for_embedder("Qwen/Qwen3-Embedding-0.6B").min_similarity == 0
    with pytest.raises(LedgerError, match="Set it as min_similarity"):
        Settings().for_embedder("unheard-of")


def test_an_unknown_rule_set_gets_the_nearest():
    with pytest.raises(
        LedgerError,
        match=r"no rule set 'papr'; this release has: calibrated, paper, .*\. Did you mean 'paper'",
    ):
        rule_set("papr", Settings())
