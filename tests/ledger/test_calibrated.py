"""The calibrated rules. The guarantees are checked exactly, by summing over every outcome of a group."""

from itertools import product
from math import exp

import pytest
from pytest import approx
from scipy.stats import binom

from ledger import Settings, SkillText
from ledger.core.events import Arms, Statistics
from ledger.core.verdicts import Verdict
from ledger.rules import allocation, calibrated, rule_set
from ledger.rules.calibrated_v1 import HARM, NO_USE
from ledger.rules.types import Match, Pool, Posterior, Standing
from tests.support import assert_verifies, candidate, events, library, open_ledger, play

SETTINGS = rule_set("calibrated", Settings(min_similarity=0.5)).settings
SIZES = [(1, 1), (1, 6), (3, 4), (6, 1), (9, 14)]
CHANCES = [0.001, 0.2, 0.5, 0.9, 0.95]


def mean_growth(wager, sizes, with_skill, without, group="g"):
    """What one comparison multiplies each bet by, on average."""
    (treated, withheld), means = sizes, dict.fromkeys(wager.bets, 0.0)
    for wins, others in product(range(treated + 1), range(withheld + 1)):
        chance = binom.pmf(wins, treated, with_skill) * binom.pmf(others, withheld, without)
        bets = wager.played({}, 0, [Arms(group, treated, wins, withheld, others)], SETTINGS)
        for name, wealth in bets.items():
            means[name] += chance * wealth * len(bets) / wager.opening
    return list(means.values())


@pytest.mark.parametrize("sizes", SIZES)
def test_bets_on_harm_are_fair_with_no_effect_lose_to_help_and_gain_from_harm(sizes):
    for chance in CHANCES:
        assert mean_growth(HARM, sizes, chance, chance) == approx([1, 1, 1])
        assert max(mean_growth(HARM, sizes, chance + 0.04, chance)) < 1
        assert min(mean_growth(HARM, sizes, chance / 2, chance)) > 1


@pytest.mark.parametrize("group", ["g", "cohort:1.0"])
@pytest.mark.parametrize("sizes", SIZES)
def test_bets_against_use_cannot_gain_from_a_useful_skill(sizes, group):
    for chance in CHANCES:
        assert max(mean_growth(NO_USE, sizes, chance + 0.05, chance, group)) <= 1 + 1e-12
    assert min(mean_growth(NO_USE, sizes, 0.999, 0.999, group)) > 1


@pytest.mark.parametrize("sizes", SIZES)
def test_nor_from_one_that_rescues_one_task_in_twenty_and_does_nothing_for_the_rest(sizes):
    rescued, rest = mean_growth(NO_USE, sizes, 1, 0), mean_growth(NO_USE, sizes, 1, 1)
    assert [0.05 * one + 0.95 * other for one, other in zip(rescued, rest, strict=True)] == approx([1, 1, 1])


@pytest.mark.parametrize("wager", [HARM, NO_USE])
def test_the_stakes_add_up_to_one(wager):
    total = sum(map(wager._stake, range(100_000)))
    assert 0.999 < total < 1


def test_bets_worked_by_hand():
    lost_with_it = [Arms("g", 1, 0, 1, 1)]
    assert HARM.e_value(HARM.played({}, 0, lost_with_it, SETTINGS)) == approx(
        0.2 * (2 / 1.7 + 2 / 1.45 + 2 / 1.15)
    )
    assert NO_USE.e_value(NO_USE.played({}, 0, lost_with_it, SETTINGS)) == approx(0.1 + 0.035 * 1.45)
    expected = sum(exp(0.05 * share) * (1 + share) for share in (0.1, 0.4, 0.95)) * 0.1 / 3
    assert NO_USE.e_value(NO_USE.played({}, 0, [Arms("cohort:1.0", 1, 0, 1, 1)], SETTINGS)) == approx(
        expected
    )


def test_a_huge_group_overflows_nothing():
    for wager in (HARM, NO_USE):
        assert wager.e_value(wager.played({}, 0, [Arms("cohort:1.0", 5000, 0, 5000, 5000)], SETTINGS)) == 3e12


def test_sums_fade_and_bets_do_not():
    statistics = calibrated.update(
        Statistics(), "task", [Arms("a", 2, 2, 2, 1), Arms("b", 0, 0, 1, 1)], SETTINGS
    )
    faded = calibrated.discount(statistics, 0.5)
    sums = {"W": 0.5, "S": 0.25, "I": 0.125, "V": 0.0625, "G": 0.5, "n": 1.5, "c": 1}
    assert faded == Statistics(1, 5, statistics.state | sums)
    assert calibrated.estimate(statistics, "task").utility_se == approx(0.5**0.5)
    assert calibrated.posterior(statistics) == approx((0.5 / 4.28, 4.28**-0.5))


def match(name, gain, tier, similarity=0.8):
    return Match(name, similarity, Posterior(gain, 0.2, tier), 0)


LARGE = Pool(size=500, step=1)


def shares(matches, pool=LARGE):
    return {each.skill: each.share for each in allocation.select_for_learning(matches, pool, SETTINGS)}


def test_a_large_pool_tries_a_newcomer_and_those_that_could_be_among_the_best():
    matches = [match(f"p{n}", 1 - n / 10, "promising") for n in range(7)]
    matches += [match("new", 0, "new"), match("newer", 0, "new", 0.7), match("far", 9, "promising", 0.4)]
    assert shares(matches) == {"p0": 0.6, "p1": 0.6, "p2": 0.6, "p3": 0.6, "new": 0.3}
    assert shares(matches[-4:]) == {"p6": 1, "new": 1, "newer": 1}
    assert shares([*matches[:4], match("unlucky", -0.1, "new")])["unlucky"] == 0.15


def test_skills_that_are_good_for_kindred_tasks_do_not_end_the_search_for_this_one():
    kindred = [match(f"k{n}", 0.4, "promising", similarity=0.55) for n in range(3)]
    assert "own" in shares([*kindred, match("own", 0.05, "doubtful", similarity=0.85)])
    assert "own" not in shares([*kindred, match("own", 0.05, "doubtful", similarity=0.55)])


def test_no_crowd_keeps_a_proven_skill_out():
    proven = Match("proven", 0.6, Posterior(0.2, 0.02, "promising", proven=True), 0)
    given = shares([proven, *(match(f"p{n}", 1, "promising") for n in range(30))])
    assert len(given) == 10 and given["proven"] == 1


def test_a_small_pool_tries_every_skill_and_a_benched_one_less_often():
    resting = Match("benched", 0.8, Posterior(-1, 0.2, "benched", resting=True), 0)
    matches = [resting, match("poor", -0.1, "doubtful"), *(match(name, 1, "promising") for name in "abc")]
    assert shares(matches, Pool(size=20)) == {"benched": 0.6, "poor": 0.6, "a": 1, "b": 1, "c": 1}
    assert shares(matches[:2], Pool(size=20)) == {"benched": 0.6, "poor": 1}
    assert shares(matches[:2]) == {"poor": 1}
    assert sum("benched" in shares(matches, Pool(size=40, step=step)) for step in range(80)) == 10


def test_use_has_no_bonus_and_leaves_out_what_looks_harmful():
    unsure = Match("unsure", 0.8, Posterior(0.1, 9, "new"), 0)
    matches = [
        unsure,
        match("good", 0.2, "promising"),
        match("bad", -0.1, "doubtful"),
        match("b", 1, "benched"),
    ]
    assert [each.skill for each in allocation.select_for_use(matches, LARGE, SETTINGS)] == ["good", "unsure"]


def test_a_benched_skill_is_offered_once_in_each_probation():
    estimate = calibrated.estimate(Statistics(), "task")
    standings = [Standing("a", "task", age, Statistics(), estimate, 0, 99, True) for age in range(1, 45)]
    assert [each.age for each in standings if not calibrated.appraise(each, SETTINGS).resting] == [20, 40]


@pytest.mark.parametrize(
    ("verdict", "old_wins"), [(Verdict("helps", (0.1, 0.5)), 0), (Verdict("harms", (-0.5, -0.1)), 9)]
)
def test_a_verdict_overrides_what_the_posterior_remembers_of_an_earlier_policy(verdict, old_wins):
    statistics = calibrated.update(
        Statistics(), "task", [Arms("g", 9, old_wins, 9, 9 - old_wins)] * 5, SETTINGS
    )
    old = Standing("a", "task", 99, statistics, calibrated.estimate(statistics, "task"), 0, 99)

    def is_used(standing):
        return bool(
            allocation.select_for_use(
                [Match("a", 0.8, calibrated.appraise(standing, SETTINGS), 0)], LARGE, SETTINGS
            )
        )

    assert (is_used(old), is_used(old._replace(verdict=verdict))) == (bool(old_wins), not old_wins)
    assert not calibrated.EVICTION.is_met(old._replace(verdict=verdict), 999, SETTINGS)


def started(run, *skills, **settings):
    ledger = open_ledger(run, rules="calibrated", **settings)
    ledger.import_skills(skills, author="tests", reason="to start with")
    return ledger


def steps(ledger, count, wins, groups=4):
    for _ in range(count):
        play(ledger, wins, groups)
        ledger.close_step()


def test_the_reserved_episode_gives_a_bystander_no_credit(tmp_path):
    def utility(rules):
        with open_ledger(tmp_path / rules, rules=rules) as ledger:
            ledger.import_skills(
                [candidate("good"), candidate("idle")], author="tests", reason="to start with"
            )
            steps(ledger, 1, lambda titles: "good" in titles, groups=400)
        sums = library(tmp_path / rules).members["idle"].statistics.state
        return sums["S"] / sums["W"]

    assert utility("calibrated") == approx(0, abs=0.04)
    assert utility("paper") > 0.08


def test_a_poor_skill_is_benched_at_once_and_removed_on_the_evidence_of_its_trials(tmp_path):
    with started(tmp_path, candidate("bad"), probation=3) as ledger:
        steps(ledger, 7, lambda titles: "bad" not in titles, groups=1)
        steps(ledger, 5, lambda titles: "bad" not in titles, groups=12)
    (benched,), (removed,) = events(tmp_path, "benched"), events(tmp_path, "exited")
    assert benched.step <= 2 and removed.fate == "removed"
    assert removed.step > benched.step and library(tmp_path).departed["bad"].verdict.finding == "harms"
    assert_verifies(tmp_path)


def test_a_skill_that_was_benched_by_bad_luck_comes_back(tmp_path):
    with started(tmp_path, candidate("unlucky")) as ledger:
        steps(ledger, 1, lambda titles: not titles, groups=2)
        steps(ledger, 3, bool)
    assert [events(tmp_path, kind)[0].step for kind in ("benched", "reinstated")] == [1, 2]


def test_only_a_skill_that_is_shown_to_add_nothing_to_won_tasks_retires(tmp_path):
    skills = [candidate("learned"), candidate("hopeless", family="hard"), candidate("good", family="other")]
    with started(tmp_path, *skills) as ledger:
        for _ in range(8):
            play(ledger, lambda titles: True, groups=20)
            play(ledger, lambda titles: False, groups=20, family="hard")
            play(ledger, bool, groups=2, family="other")
            ledger.close_step()
    (retired,) = events(tmp_path, "exited")
    assert (retired.skill, retired.fate) == ("learned", "retired") and retired.step > 4


@pytest.mark.parametrize(("rules", "admitted"), [("calibrated", {"corrected"}), ("paper", set())])
def test_a_ban_blocks_its_own_text_and_not_its_correction(tmp_path, rules, admitted):
    def advice(name, word):
        principle = f"{word} open the door of the microwave before you put the cold egg into it to heat"
        return candidate(
            name, text=SkillText(title="door", principle=principle, when_to_apply="heat the egg")
        )

    with open_ledger(tmp_path, rules=rules) as ledger:
        ledger.import_skills([advice("wrong", "never")], author="tests", reason="to start with")
        steps(ledger, 1, lambda titles: not titles, groups=24)
        ledger.close_step([advice("again", "never"), advice("corrected", "always")])
    assert library(tmp_path).banned == ["wrong"]
    assert set(library(tmp_path).members) == admitted


def test_a_full_pool_evicts_a_skill_that_nothing_retrieves_and_keeps_a_proven_one(tmp_path):
    with open_ledger(tmp_path, rules="calibrated", capacity=0) as ledger:
        ledger.close_step([candidate("good"), candidate("unused", family="none")])
        steps(ledger, 2, bool)
        for _ in range(calibrated.GRACE_STEPS):
            ledger.close_step()
    assert [(each.skill, each.step) for each in events(tmp_path, "exited")] == [("unused", 31)]
