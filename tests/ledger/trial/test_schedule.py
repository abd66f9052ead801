"""A trial from plan to confirmation, with an agent in this process."""

import time
from collections import Counter
from dataclasses import replace

import pytest

from ledger import Halted, LedgerError, keyed_uniform
from ledger.rules.trial import goes_first
from ledger.state.history import History
from ledger.storage.store import Store
from ledger.trial import schedule
from ledger.trial.results import read_results
from ledger.trial.text import results_as_text
from tests.ledger.trial.helpers import Scripted, scripted_trial, write_inputs, write_skill
from tests.support import as_json, assert_verifies, candidate, checks, cli, events, open_ledger


def steady(job):
    score = 0.4 + 0.6 * ("good" in job.skills) - 0.4 * ("bad" in job.skills)
    return {"score": round(score, 1), "metrics": {"tokens": 100 + 50 * ("bad" in job.skills), "cost": 0.5}}


def coin(job):
    return float(keyed_uniform(1, job.id) < 0.5)


def test_a_trial_sorts_the_skills_confirms_its_set_and_is_an_ordinary_ledger(run):
    write_inputs("good", "bad")
    agent, said = Scripted(steady), []
    results = scripted_trial(agent, run, said, max_runs=1000)
    good, bad = results.skills
    assert (good.id, good.verdict, good.advice) == ("good", "helps", "keep")
    assert (bad.id, bad.verdict, bad.advice) == ("bad", "harms", "drop")
    assert good.interval[0] < 0.6 < good.interval[1] and bad.interval[0] < -0.4 < bad.interval[1]
    assert (bad.metrics["tokens"].effect, bad.metrics["tokens"].without) == (50, 100)
    assert (results.keep, results.stopped) == (["good"], "decided")
    assert good.decided_after <= bad.decided_after < results.runs == len(agent.played) < 200
    against_all, against_none = results.confirmation.against_all, results.confirmation.against_none
    assert (against_all.kept, against_all.other, against_none.other) == (1, 0.6, 0.4)
    assert against_none.verdict == "helps"
    assert said[0].startswith("Plan: 2 skills on 4 tasks") and "cost about 498.00" in said[2]
    assert any("bad: harms" in line for line in said)

    assert_verifies(run)
    state = {each["id"]: each["verdict"] for each in as_json("replay", "state", run)["skills"]}
    assert state == {"good": "helps", "bad": "harms"}
    assert cli("replay", "gate", run).status == 1
    for command in ["summary"], ["why", "bad"], ["episode", "c0.0"], ["report", "--out", "report.html"]:
        assert cli("replay", command[0], run, *command[1:]).status == 0
    with Store(run) as store:
        assert read_results(History(store)) == replace(results, plan=None, stopped=None)


def test_a_pair_splits_the_skills_over_one_task_and_a_large_folder_is_drawn_from():
    write_inputs(*(f"s{n}" for n in range(30)))
    scripted_trial(agent := Scripted(coin), max_runs=24, per_run=5, seed=2)
    for first, second in zip(agent.played[::2], agent.played[1::2], strict=True):
        assert first.task == second.task and first.skills.keys().isdisjoint(second.skills)
        assert max(len(first.skills), len(second.skills)) <= 5 <= len(first.skills) + len(second.skills) <= 6
    assert any(each.draw == "fixed" for each in events("run", "assigned"))
    assert_verifies("run")
    assert Counter(job.task.id for job in agent.played) == dict.fromkeys(["t0", "t1", "t2", "t3"], 6)


def test_an_interrupted_trial_goes_on_to_the_same_end_whatever_order_runs_finish_in():
    write_inputs("good", "bad", "idle")
    whole = scripted_trial(Scripted(steady), "whole", max_runs=40)
    played = []
    for stop_after in 3, 7, 23:
        with pytest.raises(KeyboardInterrupt):
            scripted_trial(agent := Scripted(steady, 4, stop_after, finishes_last_first=True), max_runs=40)
        played += agent.played
    agent = Scripted(steady)
    assert scripted_trial(agent, max_runs=40) == whole
    assert sorted(job.id for job in played + agent.played) == sorted(
        e.episode for e in events("whole", "finished")
    )
    assert_verifies("run")


def test_a_larger_budget_goes_on_and_a_confirmation_is_made_only_if_its_tenth_can_decide():
    write_inputs("good", "bad")

    def confirming(max_runs):
        results = scripted_trial(Scripted(steady), max_runs=max_runs)
        assert results.keep == ["good"]
        return sum(each.group.startswith("c") for each in events("run", "finished")), results_as_text(results)

    runs, said = confirming(239)
    assert runs == 0 and "With --max-runs 570, fresh runs could show a steady gain of 30 points." in said
    assert said.startswith("Of 2 skills, 1 helps and 1 harms.\nKeep 1 of 2 skills: good.\nDrop 1: bad.\n\n")
    assert [confirming(max_runs)[0] for max_runs in (240, 240, 20, 270)] == [24, 24, 24, 27]
    assert "against 60% with all the skills: +40.0 points" in (said := confirming(570)[1])
    assert "undecided" not in said


def test_limits_on_cost_and_time_stop_it(monkeypatch):
    write_inputs("one", "two")
    results = scripted_trial(Scripted(steady), "paid", max_cost=10)
    assert (results.stopped, results.totals["cost"], results.confirmation) == ("cost", 9, None)
    with pytest.raises(LedgerError, match="the runs report none"):
        scripted_trial(Scripted(coin), "unpaid", max_cost=10)
    agent = Scripted(coin, jobs=1)
    monkeypatch.setattr(time, "monotonic", lambda: 6.0 * len(agent.played))
    results = scripted_trial(agent, max_minutes=2)
    assert (results.stopped, results.runs) == ("time", 18)


def test_a_run_that_reports_no_cost_is_taken_to_cost_what_the_others_do():
    write_inputs("one")
    agent = Scripted(lambda job: {"score": 1, "metrics": {"cost": 1}} if job.skills else 0, jobs=1)
    assert scripted_trial(agent, max_cost=10).stopped == "cost" and len(agent.played) == 8


def test_a_hopeless_budget_is_named_first_and_equal_results_give_a_warning():
    write_inputs("one", "two")
    said = []
    assert scripted_trial(Scripted(coin), "tiny", said, max_runs=6).plan.detectable is None
    assert "too small to decide anything" in said[1]
    for runs, warnings in (28, 0), (34, 1):
        assert len(scripted_trial(Scripted(lambda job: 0), "run", said, max_runs=runs).warnings) == warnings
        assert sum("all 30 runs had the same score, 0" in line for line in said) == warnings


def test_a_broken_run_is_never_scored_and_an_outage_halts_the_trial():
    write_inputs("one")
    results = scripted_trial(Scripted(lambda job: None if job.task.id == "t0" else 1), max_runs=16)
    assert (results.runs, results.broken, results.skills[0].runs) == (12, 4, 12)
    with pytest.raises(Halted, match="outage"):
        scripted_trial(agent := Scripted(lambda job: None), max_runs=1000)
    assert len(agent.played) == 4
    assert scripted_trial(Scripted(lambda job: 1), max_runs=28).broken == 8
    assert_verifies("run")


def test_a_quarantined_skill_is_given_to_no_further_run():
    write_inputs("good", "bad")
    with pytest.raises(KeyboardInterrupt):
        scripted_trial(Scripted(steady, stop_after=10))
    as_json("ledger", "quarantine", "run", "bad", "--reason", "to look at it")
    results = scripted_trial(agent := Scripted(steady), max_runs=30)
    assert agent.played and not any("bad" in job.skills for job in agent.played)
    assert results.keep == ["good"] and results.skills[1].advice == "held back"
    assert_verifies("run")


def test_other_skills_tasks_or_agents_do_not_join_a_trial():
    write_inputs("one")
    scripted_trial(Scripted(coin), max_runs=2)
    (other := Scripted(coin)).terms["agent"] = "another"
    with pytest.raises(LedgerError, match="agent was None, now 'another'"):
        scripted_trial(other)
    write_inputs(tasks=5)
    write_skill("one", "Do it better.")
    with pytest.raises(LedgerError, match="began with other skills and tasks and seed"):
        scripted_trial(Scripted(coin), seed=1)
    with open_ledger("trained") as ledger:
        ledger.close_step()
    with pytest.raises(LedgerError, match="not a trial's"):
        scripted_trial(Scripted(coin), "trained")
    assert len(events("run", "finished")) == 2


def test_verify_finds_a_coin_that_was_not_thrown_fairly(monkeypatch):
    write_inputs("one")
    monkeypatch.setattr(schedule, "goes_first", lambda *key: not goes_first(*key))
    scripted_trial(Scripted(coin), max_runs=2)
    assert "the seed gives" in checks("run")["assignments"]["detail"]


def test_verify_finds_a_weight_on_a_draw_that_is_not_mirrored():
    with open_ledger("run") as ledger:
        ledger.import_skills([candidate("good")], author="tests", reason="to start with")
        episodes = ledger.adviser.start_group("g0", "heat the egg", family="heat", size=4, task_id=None)
        ledger.adviser.task_skills(episodes)
        for each in episodes:
            each.assignments["good"] = each.assignments["good"].model_copy(update={"weight": 0.5})
            each.finish(True)
        ledger.record(episodes)
    assert "may have a weight" in checks("run")["assignments"]["detail"]
