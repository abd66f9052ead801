"""Verdicts as every reader gives them, and `replay gate`."""

import json
import shutil
from dataclasses import replace

import pytest
from pytest import approx

from ledger import branch_run
from ledger.state.history import History
from ledger.storage.store import Store
from ledger.trial.plan import TrialOptions
from ledger.trial.schedule import run_trial
from ledger.trial.skills import read_skills
from ledger.trial.tasks import read_tasks
from replay.overview.findings import summary_as_text
from replay.overview.summary import summary
from replay.overview.trial import TrialFindings
from tests.ledger.freezing import SETTINGS
from tests.ledger.test_branching import start, trained
from tests.ledger.test_frozen import thawed
from tests.ledger.trial.helpers import Scripted, write_inputs
from tests.ledger.trial.test_command import commit
from tests.replay.stories import helps, ingest, traffic_step
from tests.replay.test_report import content
from tests.support import (
    as_json,
    candidate,
    cli,
    episode_line,
    events,
    open_ledger,
    play,
    replay_text,
    skill_line,
)

VERDICTS = {
    "good": "helps",
    "costly": "harms",
    "wordy": "negligible",
    "mixed": "negligible",
    "unused": "undecided",
}


def named(run):
    lists = as_json("replay", "summary", run)["verdicts"]
    return {key: [skill["id"] for skill in skills] for key, skills in lists.items() if skills}


def states(run):
    return {skill["id"]: skill for skill in as_json("replay", "state", run)["skills"]}


def assert_in_order(text, *phrases):
    places = [text.index(phrase) for phrase in phrases]
    assert places == sorted(places)


def test_the_summary_begins_with_names(shop):
    told = replay_text("summary", shop)
    assert told.startswith("These help: good +0.2") and "training" not in told.lower()
    assert_in_order(
        told, "These harm: costly -0.1", "These can go", "tokens Title of wordy", "1 skill is undecided"
    )
    assert "Helpful in some families: mixed (shop). Harmful in some families: mixed (bank)." in told
    assert "No episode has selected unused." in told
    assert as_json("replay", "summary", shop)["kind"] == "traffic"


def test_every_reader_gives_the_same_verdict(shop):
    skills, keys = states(shop), ("verdict", "interval", "effect", "span", "episodes_needed")
    assert {name: skill["verdict"] for name, skill in skills.items()} == VERDICTS
    rows = {row["skill"]: row for row in as_json("replay", "sql", shop, "FROM skills")}
    for name, skill in skills.items():
        why = as_json("replay", "why", shop, name)
        assert [skill[key] for key in keys] == [why[key] for key in keys] == [rows[name][key] for key in keys]
    for name, truth in {"good": 0.25, "costly": -0.15, "wordy": 0, "mixed": 0}.items():
        assert skills[name]["interval"][0] < truth < skills[name]["interval"][1]
    assert skills["good"]["span"] == {"first_step": 1, "last_step": 4, "episodes": 1000, "policy": "v1"}
    assert [skills["unused"][key] for key in keys] == ["undecided", [-1, 1], None, None, None]
    assert [each["id"] for each in as_json("replay", "skills", shop, "--verdict", "harms")] == ["costly"]


def test_families_and_costs_are_in_why_and_sql(shop):
    told = replay_text("why", shop, "mixed")
    assert "It helps in shop. It harms in bank." in told and "can go" not in told
    query = "SELECT family, verdict FROM family_verdicts WHERE skill = 'mixed' ORDER BY family"
    assert [[*row.values()] for row in as_json("replay", "sql", shop, query)] == [
        ["bank", "harms"],
        ["shop", "helps"],
    ]
    [cost] = as_json("replay", "sql", shop, "FROM metric_effects WHERE skill = 'wordy'")
    assert (cost["metric"], cost["effect"]) == ("tokens", approx(600, abs=15))
    assert f"Its cost in each episode is {cost['effect']:+.0f} tokens." in replay_text("why", shop, "wordy")
    assert "Its cost" not in replay_text("why", shop, "good")
    [compared, *_] = as_json("replay", "why", shop, "wordy", "--comparison", 1)
    assert {"size", "started", "late"} <= compared["episodes"][0].keys()
    assert all(0 < each["score"] < 1 and each["metrics"]["tokens"] > 1500 for each in compared["episodes"])


def test_a_verdict_ends_with_its_policy(tmp_path):
    old = [*traffic_step(1, {"a": 0.4}), *traffic_step(2, {"a": 0.4})]
    run = ingest(tmp_path / "run", [skill_line("a", family=None), *old, *traffic_step(3, {"a": 0}, 10, "v2")])
    assert as_json("replay", "why", run, "a", "--step", 2)["helps"]
    assert named(run) == {"undecided": ["a"], "once_helped": ["a"]}
    assert "Helped earlier: a (until step 2)." in replay_text("summary", run)
    assert content(run)["headline"] == "No skill in use has a verdict now, and 1 helped earlier."
    assert "undecided; helped until step 2" in replay_text("state", run)
    told = replay_text("why", run, "a")
    assert "another version of the policy plays: it helped until step 2" in told and "It helps" not in told
    assert as_json("replay", "sql", run, "SELECT verdict, lapsed_verdict, lapsed_until FROM skills") == [
        {"verdict": "undecided", "lapsed_verdict": "helps", "lapsed_until": 2}
    ]


def test_a_skill_that_has_left_keeps_its_verdict_and_an_undecided_one_says_what_it_needs(lives):
    assert named(lives) == {
        "helps": ["useful"],
        "undecided": ["cleared"],
        "harmed": ["harmful"],
        "retired": ["learned", "idle"],
        "once_helped": ["learned"],
    }
    needed = states(lives)["cleared"]["episodes_needed"]
    assert f"cleared needs about {needed:,} more episodes" in replay_text("summary", lives)
    assert f"A verdict needs about {needed:,} more episodes" in replay_text("why", lives, "cleared")


def test_no_name_reorders_the_figures_beside_it_in_the_forest_plot(tmp_path):
    name = "a\u202eb"
    log = [
        line | {"metrics": {name: 9 * line["skills"][name]}}
        for line in traffic_step(1, {name: 0.4}, 40, name)
    ]
    [group] = content(ingest(tmp_path / "run", [skill_line(name, family=None), *log]))["forest"]["groups"]
    [row] = group["rows"]
    assert all("a\\u202eb" in row[key] and name not in row[key] for key in ("remark", "span", "costs"))


def test_a_removal_is_not_by_itself_a_verdict(story):
    assert named(story)["removed"] == ["removed"] and states(story)["removed"]["verdict"] == "undecided"
    assert "a removal is not by itself a verdict" in replay_text("why", story, "removed")


@pytest.mark.parametrize(("act", "place"), [("quarantine", "quarantined"), ("redact", "erased")])
def test_a_skill_that_is_held_back_is_listed_apart(act, place, shop, tmp_path):
    run = shutil.copytree(shop, tmp_path / "run")
    as_json("ledger", act, run, "good", "--reason", "a test")
    told, good = as_json("replay", "summary", run), states(run)["good"]
    assert (named(run)[place], "helps" in named(run), told["helpful"]) == (["good"], False, 0)
    assert (good["status"], good["erased"]) == ("quarantined", act == "redact")
    assert f"good task {place}" in replay_text("state", run)
    assert "When it was last in use, it helped." in replay_text("why", run, "good")
    assert as_json("replay", "sql", run, "SELECT count(*) AS n FROM skills WHERE erased") == [
        {"n": int(act == "redact")}
    ]


def test_an_edit_on_trial_has_a_verdict_on_the_difference_and_is_not_among_those_that_help(tmp_path):
    with open_ledger(tmp_path, rules="calibrated") as ledger:
        ledger.import_skills([candidate("old")], author="tests", reason="a bank")
        ledger.import_skills(
            [candidate("new", replaces="old", on_trial=True)], author="tests", reason="an edit"
        )
        play(ledger, lambda titles: "new" in titles)
        ledger.close_step()
    assert named(tmp_path) == {"undecided": ["old"], "on_trial": ["new"]}
    told = replay_text("why", tmp_path, "old@2")
    assert "It is an edit on trial against old. In place of old, it changes success by +" in told


def test_an_edit_that_lost_its_trial_is_not_named_as_the_replacement(tmp_path):
    with open_ledger(tmp_path, rules="calibrated") as ledger:
        for skill in candidate("old"), candidate("worse", replaces="old", on_trial=True):
            ledger.import_skills([skill], author="tests", reason="a bank")
        play(ledger, lambda titles: "worse" not in titles, groups=20)
        ledger.close_step()
        ledger.import_skills([candidate("new", replaces="old")], author="tests", reason="an edit")
    assert "by its revision new." in replay_text("why", tmp_path, "old@1")


def test_the_gate_and_the_report_agree_with_the_summary_while_a_redaction_waits(tmp_path):
    with open_ledger(tmp_path, rules="calibrated") as ledger:
        ledger.import_skills([candidate("good")], author="tests", reason="a bank")
        play(ledger, groups=24)
        ledger.close_step()
        assert named(tmp_path) == {"helps": ["good"]}
        assert "waits" in cli("ledger", "redact", tmp_path, "good", "--reason", "private").out
        pool = content(tmp_path)["pools"]["task"]
        assert (pool["helps"][-1], pool["erased"][-1], named(tmp_path)) == (0, 1, {"erased": ["good"]})
        assert as_json("replay", "gate", tmp_path)["in_use"] == 0


def test_derived_verdicts_outlast_an_upgrade_and_end_with_the_next_step(tmp_path):
    run = thawed("0001-traffic", tmp_path)
    before = states(run)
    as_json("ledger", "deny", run, "sudo", "--reason", "any write upgrades a ledger")
    assert events(run, "started")[-1].rules_version > 1
    assert states(run) == before and cli("replay", "gate", run).status == 1
    assert as_json("replay", "summary", run)["derived"]
    with open_ledger(run, **SETTINGS["traffic"]) as ledger:
        ledger.close_step()
    assert "Harmed earlier, and still in use: bad (until step 3)." in replay_text("summary", run)
    assert "when the ledger was upgraded: it harmed until step 3" in replay_text("why", run, "bad")
    [page] = content(run)["skills"]
    assert (page["finding"], page["life"]["verdict"][-2:]) == ("undecided", ["harms", "undecided"])


@pytest.mark.parametrize(("old", "new"), [("paper", "calibrated"), ("calibrated", "paper")])
def test_a_branch_under_other_rules_has_a_report(old, new, tmp_path):
    branch_run(trained(tmp_path / "parent", old, steps=2), 2, tmp_path / "run", start(new))
    [good] = (each for each in content(tmp_path / "run")["skills"] if each["id"] == "good")
    assert good["life"]["utility"][-1] == approx(good["utility"], abs=1e-6)


def test_a_verdict_lapses_in_a_branch_whose_rules_give_none(tmp_path):
    parent, run = trained(tmp_path / "parent", "calibrated"), tmp_path / "run"
    branch_run(parent, 3, run, start("skillrl"))
    assert (named(parent)["helps"], named(run)["once_helped"]) == (["good"], ["good"])
    assert "helps" not in named(run) and content(run)["pools"]["task"]["helps"][-1] == 0


def test_the_verdicts_of_a_ledger_that_recorded_none_are_derived(tmp_path):
    thawed("0001-calibrated", tmp_path)
    assert not events(tmp_path, "evidence")
    assert "they were derived just now" in replay_text("summary", tmp_path)
    measured = {name: skill["interval"] for name, skill in states(tmp_path).items() if skill["span"]}
    rows = as_json("replay", "sql", tmp_path, "FROM skills WHERE span IS NOT NULL")
    assert measured and measured == {row["skill"]: row["interval"] for row in rows}


def test_the_gate_fails_while_a_skill_in_use_harms(tmp_path):
    with open_ledger(tmp_path, rules="calibrated", advisory=True) as ledger:
        ledger.import_skills([candidate("bad")], author="tests", reason="to start with")
        assert as_json("replay", "gate", tmp_path)["undecided"] == 1
        play(ledger, lambda titles: not helps(titles), groups=24)
        ledger.close_step()
    failed = cli("replay", "gate", tmp_path)
    assert failed.status == 1 and "1 harms" in failed.out and "ledger quarantine" in failed.out
    as_json("ledger", "quarantine", tmp_path, "bad", "--reason", "it harms")
    assert as_json("replay", "gate", tmp_path) == {
        "passed": True,
        "step": 1,
        "trial": False,
        "compares_changes": False,
        "in_use": 0,
        "undecided": 0,
        "harms": [],
    }


def test_the_gate_fails_while_an_outside_agent_still_injects_a_removed_skill(tmp_path):
    log = [skill_line("bad", family=None), *traffic_step(1, {"bad": -0.4}, 200)]
    run = ingest(tmp_path / "run", log)
    result = cli("replay", "gate", run, "--json")
    [harmful] = json.loads(result.out)["harms"]
    assert (result.status, harmful["status"]) == (1, "removed")
    assert "Take it from the agent" in cli("replay", "gate", run).out
    assert as_json("replay", "gate", ingest(run, [*log, *traffic_step(2, {}, 10)]))["passed"]


def test_the_gate_reads_the_episodes_that_began_in_the_last_step_whenever_they_count(tmp_path):
    def awaited(step, skills):
        started = {"success": None, "timestamp": f"2030-01-0{step}T00:00Z"}
        return {"type": "episode", "id": f"slow-{step}", "step": step, "skills": skills, **started}

    log = [skill_line("bad", family=None), *traffic_step(1, {"bad": -0.4}, 200)]
    log += [*traffic_step(2, {}, 4), awaited(3, {"bad": True})]
    run = ingest(tmp_path / "run", log)
    assert cli("replay", "gate", run).status == 1
    outcome = {"type": "outcome", "id": "slow-3", "step": 4, "success": False}
    assert as_json("replay", "gate", ingest(run, [*log, outcome, *traffic_step(4, {}, 4)]))["passed"]


def test_the_gate_fails_on_an_injected_skill_that_was_removed_short_of_a_verdict(tmp_path):
    played = [(step, given) for step in range(1, 5) for given in (True, False)]
    log = [episode_line(step, {"bad": given}, not given, f"g{n}") for step, given in played for n in range(2)]
    run = ingest(tmp_path / "run", [skill_line("bad"), *log], "--rules=paper", "--set=min_evidence=4")
    assert named(run) == {"removed": ["bad"]}
    result = cli("replay", "gate", run)
    assert result.status == 1 and "short of a verdict" in " ".join(result.out.split())


@pytest.mark.parametrize(("helped", "status"), [(True, 1), (False, 0)])
def test_against_a_commit_the_gate_judges_the_deletion_and_not_the_skill(
    helped, status, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_inputs("same", "gone")
    commit()
    shutil.rmtree("skills/gone")
    agent = Scripted(lambda job: float(("gone" in job.skills) == helped))
    inputs = read_skills("skills", "HEAD"), read_tasks(tmp_path / "tasks.jsonl")
    found = run_trial(*inputs, "run", agent, TrialOptions(max_runs=24), [].append)
    result = cli("replay", "gate", "run", "--json")
    harms = [(each["id"], each["effect"]) for each in json.loads(result.out)["harms"]]
    assert (result.status, len(found.regressions), harms) == (status, status, [("gone", -1)] * status)
    headline = f"Of 1 change tried, {'1 harms: gone (deleted)' if helped else 'none is known to harm'}."
    assert replay_text("summary", "run").startswith(headline) and content("run")["headline"] == headline
    assert f"deleted, and that is a {'regression' if helped else 'gain'}" in replay_text("why", "run", "gone")


def test_a_negligible_skill_that_a_trial_keeps_is_not_said_to_go(shop):
    with Store(shop) as store:
        result = summary(History(store))
    for keep, can_go in (["good"], True), (["good", "wordy"], False):
        told = summary_as_text(replace(result, trial=TrialFindings({}, keep=keep)))
        assert ("can go" in told) == can_go


def test_rules_that_give_no_verdicts_cannot_pass_the_gate(tmp_path):
    open_ledger(tmp_path, rules="skillrl").close()
    result = cli("replay", "gate", tmp_path)
    assert result.status == 2 and "give no verdicts" in result.err
