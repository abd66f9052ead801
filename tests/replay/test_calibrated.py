"""Runs under the calibrated rules: explained, audited and decided again."""

from dataclasses import replace

import pytest
from pytest import approx

from ledger import rules
from ledger.rules import calibrated, scoring
from replay.sql import connect
from replay.sql.audit import audit
from tests.replay.stories import ingest, write_lives
from tests.support import (
    as_json,
    assert_verifies,
    cli,
    episode_line,
    library,
    random_log,
    replay_text,
    skill_line,
)


@pytest.fixture(scope="module")
def advisory(tmp_path_factory):
    return write_lives(tmp_path_factory.mktemp("advisory"), advisory=True)


def why(run, *arguments):
    return as_json("replay", "why", run, *arguments)


def audited(run, *names):
    with connect(run) as connection:
        return {result["name"]: result["status"] for result in audit(connection, names)}


def fates(run):
    return {skill.id: (skill.fate, skill.exited) for skill in library(run).departed.values()}


def test_with_no_skill_named_why_tells_the_life_of_one_that_helped_and_retired(lives):
    result, told = why(lives), replay_text("why", lives)
    assert (result["id"], result["status"], result["best"]["verdict"]) == ("learned", "retired", "helps")
    assert result["others"] == [{"id": "useful", "status": "active"}, {"id": "harmful", "status": "removed"}]
    first, *_, last = result["stretches"]
    assert (first["success_with"], first["success_without"], first["utility"]) == approx((1, 0, 1))
    assert (last["success_with"], last["success_without"], last["utility"]) == approx((1, 1, 0))
    assert sum(each["comparisons"] for each in result["stretches"]) == result["evidence"]
    phrases = ["It helped", "rose from 0%", "to 100%", "keeps adding 0.5", "no proof that the policy"]
    assert [*map(told.index, phrases)] == sorted(map(told.index, phrases))
    assert why(lives, "idle")["status"] == "retired" and "It helped" not in replay_text("why", lives, "idle")


@pytest.mark.parametrize(
    ("skill", "phrases"),
    [
        ("harmful", ["met the most that its effect can be", "a correction in like words gets a trial"]),
        ("useful", ["NOT met the most that its effect can be", "upper end of a confidence sequence"]),
        ("cleared", ["benched, to be tried less often: met its posterior z-score", "it was reinstated"]),
    ],
)
def test_why_words_every_quantity_and_states_the_guarantee(skill, phrases, lives):
    told = replay_text("why", lives, skill)
    assert [each for each in (*phrases, library(lives).rules.guarantee) if each not in told] == []
    assert "_bound" not in told and "z_score" not in told


def test_a_benched_skill_is_told_what_would_clear_it(lives):
    result = why(lives, "cleared", "--step", 1)
    assert (result["status"], [each["holds"] for each in result["bench"]["relief"]]) == ("benched", [False])
    told = replay_text("why", lives, "cleared", "--step", 1)
    assert "it is tried less often" in told and "no claim about the skill" in told and "suspicion" not in told


def test_a_comparison_leaves_out_the_reserved_episode_and_keeps_chances_apart(tmp_path):
    episodes = [
        episode_line(1, {"a": injected}, injected, probability=chance)
        for chance in (0.2, 0.5)
        for injected in (True, False)
    ]
    run = ingest(
        tmp_path / "run", [skill_line("a"), *episodes, episode_line(1, {"a": False}, reserved="both")]
    )
    found = why(run, "a", "--comparison", "1:a")
    assert [[each["probability"] for each in one["episodes"]] for one in found] == [[0.2, 0.2], [0.5, 0.5]]


def test_the_forecast_is_what_the_rules_do_when_the_steps_repeat(tmp_path):
    def log(steps):
        outcomes = [(False, True)] * 7 + [(True, False)] * 5
        episodes = [
            episode_line(step, {"a": injected}, success, f"g{group}")
            for step in range(1, steps + 1)
            for group, pair in enumerate(outcomes)
            for injected, success in zip((True, False), pair, strict=True)
        ]
        return [skill_line("a", level="step"), *episodes]

    # u = -1/6 and SE² = (35/36) / (G - 1), so u + 2 SE < 0 from G = 142 on, which is in step 12.
    run = ingest(tmp_path / "run", log(1), "--rules=paper", "--set=discount=1")
    assert why(run, "a")["forecast"] == {"like_last": 1, "verdict": "removed", "steps": 11}
    assert "would meet the rule for removal in about 11 steps" in replay_text("why", run, "a")
    ingest(run, log(12), "--rules=paper", "--set=discount=1")
    assert fates(run) == {"a": ("removed", 12)}


def test_an_advisory_run_shows_its_advice_everywhere(advisory, lives):
    assert fates(advisory) == {}
    step = fates(lives)["learned"][1]
    assert f"only advises. At step {step} the rules advised retiring it." in replay_text(
        "why", advisory, "learned"
    )
    assert "harmful removed harmful" in replay_text("state", advisory).partition("met an exit")[2]
    assert "they would have removed 1 as harmful and retired 2." in replay_text("summary", advisory)
    query = "SELECT advised FROM skills WHERE skill = 'harmful'"
    assert as_json("replay", "sql", advisory, query) == [{"advised": ["removed"]}]
    changes = {
        each["id"]: each for each in as_json("replay", "whatif", advisory, "--set=advisory=false")["changes"]
    }
    assert changes["learned"]["actual"] == {"fate": "would be retired", "step": step}
    assert changes["learned"]["whatif"] == {"fate": "retired", "step": step}


def test_the_run_verifies_and_is_audited(lives):
    assert_verifies(lives)
    assert as_json("replay", "whatif", lives)["changes"] == []
    statuses = audited(lives, "sample_ratio", "fair_groups", "second_opinion", "came_back")
    assert set(statuses.values()) == {"passed"}
    query = "SELECT list(to_status ORDER BY position) AS life FROM transitions WHERE skill = 'cleared'"
    assert as_json("replay", "sql", lives, query) == [{"life": ["incubating", "benched", "active"]}]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (["--rules=paper"], ["--rules=calibrated"]),
        (["--rules=calibrated"], ["--rules=paper"]),
        ([], ["--set=error_rate=0.3", "--set=useful_gain=0.6", "--set=min_mastery=0.2"]),
        (
            ["--rules=paper", "--set=half_life_episodes=5", "--set=confidence=4"],
            ["--rules=paper", "--set=discount=0.98", "--set=confidence=4"],
        ),
    ],
)
def test_whatif_equals_an_ingest_under_the_other_rules_and_their_defaults(one, other, tmp_path):
    records = random_log(13)
    actual, expected = (
        ingest(tmp_path / "one", records, *one),
        fates(ingest(tmp_path / "other", records, *other)),
    )
    found = fates(actual)
    for change in as_json("replay", "whatif", actual, *other)["changes"]:
        found[change["id"]] = tuple(change["whatif"].values())
    assert {name: fate for name, fate in found.items() if fate[0] not in ("kept", "benched")} == expected
    assert expected != fates(actual)


def test_whatif_says_which_settings_it_cannot_try(story):
    assert "Only the calibrated rules read error_rate" in replay_text("whatif", story, "--set=error_rate=0.1")
    result = cli("replay", "whatif", story, "--set=half_life_hours=1")
    assert result.status == 2 and "did not record when its steps closed" in result.err


@pytest.mark.parametrize("options", [["--rules=paper"], []])
def test_discounts_that_vary_are_followed(options, tmp_path):
    records = [each for each in random_log(9) if int(each.get("group", "g0")[1]) <= each["step"] % 4]
    run = ingest(tmp_path / "run", records, "--set=half_life_episodes=20", *options)
    assert len(as_json("replay", "sql", run, "SELECT DISTINCT discount FROM steps")) == 4
    assert audited(run, "second_opinion") == {"second_opinion": "passed"}
    result = why(run, "k0", "--all-comparisons")
    assert sum(row["contribution"] for row in result["comparisons"]) == approx(result["utility"])


def test_unequal_chances_are_sound_only_while_they_are_compared_apart(tmp_path, monkeypatch):
    records = [skill_line("a")] + [
        episode_line(
            1, {"a": (group * place) % 5 < 5 * chance}, chance > 0.5, f"g{group}", probability=chance
        )
        for group in range(20)
        for place, chance in enumerate((0.2, 0.8) * 3)
    ]
    names = "fair_groups", "second_opinion"
    assert "failed" not in audited(ingest(tmp_path / "sound", records), *names).values()
    pooling = replace(calibrated.RANDOMISED_CONTRASTS, tally=scoring.tally_by_group)
    monkeypatch.setitem(
        rules.RULE_SETS,
        "calibrated",
        lambda settings: replace(rules.calibrated_rules(settings), scoring=pooling),
    )
    assert audited(ingest(tmp_path / "pooled", records), *names)["second_opinion"] == "failed"


def test_a_retired_step_level_skill_can_come_back(tmp_path):
    episodes = [episode_line(1, {"a": bool(n % 2)}, group=f"g{n // 8}") for n in range(160)]
    records = [skill_line("a", level="step"), *episodes, skill_line("a", 2, "step") | {"id": "again"}]
    assert audited(ingest(tmp_path / "run", records, "--set=useful_gain=0.5"), "came_back") == {
        "came_back": "noted"
    }
