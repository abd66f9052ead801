"""Each method on the demo's world, and every reader on the ledger that it writes."""

from collections import Counter, defaultdict

import pytest

from tests.support import SHARED, as_json, assert_verifies, cli, library, needs_shared, replay_text
from trainer.methods import METHODS

STEPS = {"trackrl": 10, "d2skill": 15}  # D2Skill spares a skill for ten steps


@pytest.fixture(scope="module")
def runs(arguments, tmp_path_factory):
    folder = tmp_path_factory.mktemp("methods")
    for method in METHODS:
        keys = [
            f"method={method}",
            f"steps={STEPS.get(method, 5)}",
            "checkpoints.every=15",
            "grpo.kl_weight=0",
            "validation.every=15",
            "ledger.capacity=3",
            "ledger.min_evidence=3",
        ]
        as_json(
            *arguments(
                folder / method,
                *keys,
                "environment.options.families=3",
                "skillrl.episodes=24",
                "skillrl.success_below=1",
            )
        )
    return folder


def rows(run, query):
    return as_json("replay", "sql", run, query)


def injections(run):
    """For each episode, what became of the skills that were selected for it."""
    found = defaultdict(set)
    for row in rows(run, "SELECT step, episode, injected FROM assignments"):
        found[row["step"], int(row["episode"].rpartition(".")[2])].add(row["injected"])
    return found


def fates(run):
    return {skill.fate for skill in library(run).departed.values()}


@pytest.mark.parametrize("method", METHODS)
def test_every_reader_understands_the_ledger(runs, method, tmp_path):
    run = runs / method
    assert_verifies(run)
    assert all(each["status"] != "failed" for each in as_json("replay", "audit", run))
    assert as_json("replay", "whatif", run)["changes"] == []
    assert cli("replay", "report", run, "--out", tmp_path / "report.html").status == 0
    assert "Training took" in replay_text("summary", run)
    for skill in as_json("replay", "state", run)["skills"][:2]:
        why = as_json("replay", "why", run, skill["id"], "--all-comparisons")
        assert sum(each["contribution"] for each in why["comparisons"]) == pytest.approx(why["utility"])
        for first in why["comparisons"][:1]:
            for shown in as_json("replay", "why", run, skill["id"], "--comparison", first["step"]):
                assert sum(not each["injected"] for each in shown["episodes"]) == shown["withheld"]


def test_all_methods_play_the_same_tasks_on_the_same_budget(runs):
    first, *others = (
        rows(runs / each, "SELECT step, episode, task_id FROM episodes WHERE step <= 5") for each in METHODS
    )
    assert len(first) == 5 * 24 and all(each == first for each in others)


def mixed_episodes(run):
    return len(
        rows(run, "SELECT 1 FROM assignments GROUP BY step, episode HAVING count(DISTINCT injected) > 1")
    )


def test_trackrl_draws_each_skill_on_its_own_and_lets_skills_go(runs):
    assert mixed_episodes(runs / "trackrl") and fates(runs / "trackrl")


def test_no_management_tracks_but_keeps_every_skill(runs):
    assert mixed_episodes(runs / "no-management") and not fates(runs / "no-management")
    pools = Counter(skill.level for skill in library(runs / "no-management").members.values())
    assert max(pools.values()) > 3  # the capacity
    assert "no skill leaves" in replay_text("why", runs / "no-management")


def test_no_tracking_injects_or_withholds_the_bundle_as_one(runs):
    assert not mixed_episodes(runs / "no-tracking")
    assert {True, False} in [
        each for (_, place), each in injections(runs / "no-tracking").items() if place > 1
    ]
    assert "does not show what it adds itself" in replay_text("why", runs / "no-tracking")


def test_d2skill_aids_half_of_each_group_and_prunes_every_fifth_step(runs):
    assert all(each == {place < 4} for (_, place), each in injections(runs / "d2skill").items())
    pruned = library(runs / "d2skill").departed.values()
    assert {(skill.fate, skill.exited) for skill in pruned} == {("evicted", 15)}
    assert min(skill.exited - skill.admitted for skill in pruned) >= 10
    assert "steps since its admission" in replay_text("why", runs / "d2skill")


def test_skillrl_starts_with_a_bank_always_injects_it_and_adds_every_fifth_step(runs):
    assert all(each == {True} for each in injections(runs / "skillrl").values())
    proposed = {row["proposed"] for row in rows(runs / "skillrl", "SELECT proposed FROM skills")}
    assert proposed == {0, 5} and not fates(runs / "skillrl")
    assert "Utility" not in replay_text("why", runs / "skillrl")


def test_grpo_has_no_library_and_one_mode(runs):
    assert not injections(runs / "grpo") and not library(runs / "grpo").proposals
    assert rows(runs / "grpo", "SELECT DISTINCT mode FROM evaluations") == [{"mode": "free"}]


def test_the_runs_compare(runs):
    [table] = as_json("replay", "compare", *(runs / each for each in METHODS))["tables"]
    assert ([line["label"] for line in table["lines"]], table["baseline"]) == (list(METHODS), "grpo")
    [[turns]] = (row.values() for row in rows(runs / "trackrl", "SELECT sum(turns)::INTEGER FROM episodes"))
    assert table["lines"][0]["training"]["environment_steps"] == turns


@needs_shared
def test_skillrl_starts_from_its_published_bank_and_gives_every_general_skill(arguments, tmp_path):
    bank = SHARED / "data" / "skillrl" / "alfworld.json"
    as_json(
        *arguments(
            tmp_path, "method=skillrl", f"bank={bank}", "steps=1", "validation=false", "grpo.tasks_per_step=1"
        )
    )
    members = library(tmp_path).members.values()
    assert len(members) == 55 and {skill.family for skill in members} == {
        None,
        "pick",
        "look",
        "clean",
        "heat",
        "cool",
    }
    assert {skill.statistics.exposure for skill in members if skill.family is None} == {8}
