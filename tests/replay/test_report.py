"""The command, and the data behind the page. test_report_page.py opens the page in a browser."""

import base64
import gzip
import json
import os
import re
import shutil
from statistics import fmean

import pytest
from pydantic_core import to_jsonable_python
from pytest import approx

from ledger import Ledger, Origin, Settings
from ledger.state import snapshots
from ledger.state.history import History
from ledger.storage.store import Store
from replay.report import content as content_module
from replay.report import timeline, transcripts
from replay.report.versions import Change, change_in
from replay.sql import connect
from replay.sql.audit import audit
from tests.ledger.trial.helpers import Scripted, scripted_trial, write_inputs
from tests.replay.stories import write_edits
from tests.support import (
    WordEmbedder,
    as_json,
    candidate,
    cli,
    database,
    episode_line,
    open_ledger,
    play,
    random_log,
    replay_text,
    skill_line,
    write_log,
    write_story,
)

ARMS = ("treated", "withheld")


def content(run, audits=()):
    with Store(run) as store:
        return to_jsonable_python(content_module.content(History(store), list(audits)))


def ingested(folder, records, *options):
    as_json(
        "ledger",
        "ingest",
        folder / "run",
        write_log(folder / "log.jsonl", records),
        "--rules=paper",
        *options,
    )
    return folder / "run"


def unpacked(html):
    return json.loads(gzip.decompress(base64.b64decode(re.search(r'id="data"[^>]*>([^<]*)<', html)[1])))


def by_id(data):
    return {skill["id"]: skill for skill in data["skills"]}


def at(columns, step):
    return {name: values[columns["step"].index(step)] for name, values in columns.items() if name != "name"}


def test_the_command_writes_one_file_that_opens_with_the_answer(run, tmp_path):
    write_edits(run)
    head, out = as_json("replay", "summary", run)["head"], tmp_path / "pages" / "report.html"
    out.parent.mkdir()
    out.write_text("an older report")
    result = as_json("replay", "report", run, "--out", out)
    html = out.read_text()
    assert list(out.parent.iterdir()) == [out]
    assert (result["file"], result["bytes"], result["step"]) == (str(out), out.stat().st_size, 1)
    assert result["headline"] == "Of 4 skills in use, 1 helps, none harms and 3 are undecided."
    order = [result["headline"], "These help", *(f"<li>{each}</li>" for each in result["findings"]), head]
    assert [*map(html.index, order)] == sorted(map(html.index, order))
    data = unpacked(html)
    assert data["audits"] == json.loads(cli("replay", "audit", run, "--json").out)
    assert [each["turns"][1]["reply"] for each in data["episodes"]] == ["heat it <b>", "eat it <b>"]
    assert data["name"] in ("run", "first") and run not in html + json.dumps(data)


@pytest.mark.parametrize(
    ("out", "cause"),
    [
        ("run/ledger.sqlite", "part of the ledger"),
        ("run/ledger.sqlite-journal", "part of the ledger"),
        ("link.html", "part of the ledger"),
        ("other.sqlite", "it is a database"),
        ("run", "it is a folder"),
        ("pipe", "not a regular file"),
        ("absent/report.html", "its folder does not exist"),
        ("x" * 300, "too long"),
    ],
)
def test_a_bad_destination_is_refused_in_one_line(out, cause, tmp_path):
    run = ingested(tmp_path, [skill_line("a")])
    (tmp_path / "link.html").symlink_to(run / "ledger.sqlite")
    (tmp_path / "other.sqlite").write_bytes(before := (run / "ledger.sqlite").read_bytes())
    os.mkfifo(tmp_path / "pipe")
    files = set(tmp_path.rglob("*"))
    result = cli("replay", "report", run, "--out", tmp_path / out)
    assert result.status == 2 and cause in result.err and result.err.count("\n") == 1
    assert (run / "ledger.sqlite").read_bytes() == before and set(tmp_path.rglob("*")) == files


def test_a_missing_run_writes_nothing(tmp_path):
    result = cli("replay", "report", tmp_path / "absent", "--out", tmp_path / "report.html")
    assert result.status == 2 and result.err.count("\n") == 1 and not list(tmp_path.iterdir())


def test_a_failed_write_keeps_the_older_file(story, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    (out := tmp_path / "report.html").write_text("an older report")
    monkeypatch.setattr(os, "fsync", full_disk)
    result = cli("replay", "report", story, "--out", out)
    assert result.status == 3 and "No space left" in result.err
    assert list(tmp_path.iterdir()) == [out] and out.read_text() == "an older report"


def test_damage_behind_a_snapshot_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "_MIN_INTERVAL", 400)
    write_story(tmp_path)
    with database(tmp_path) as connection:
        triggers = connection.exec_driver_sql("SELECT name FROM sqlite_master WHERE type = 'trigger'").all()
        for (name,) in triggers:
            connection.exec_driver_sql(f"DROP TRIGGER {name}")
        connection.exec_driver_sql("DELETE FROM events WHERE kind = 'admitted' AND topic = 'skill:good'")
    result = cli("replay", "report", tmp_path, "--out", tmp_path / "report.html")
    assert result.status == 2 and "replay verify" in result.err and not list(tmp_path.glob("*report*"))


def test_every_step_of_every_life_equals_replay_state(tmp_path):
    # Step 40 follows idle steps, in which discounting alone sends skills back to incubation.
    records = [*random_log(15), episode_line(40, {})]
    run = ingested(tmp_path, records, "--set", "discount=0.85", "--set", "confidence=1.5")
    data = content(run)
    skills = by_id(data)
    assert any(re.search("active.*incubating", " ".join(each["life"]["status"])) for each in skills.values())
    for step in (0, 1, 15, 30, 40):
        state = as_json("replay", "state", run, "--step", step)
        held = [skill for skill in state["skills"] if skill["exited"] is None]
        for skill in state["skills"]:
            errors = {name: skill[f"{name}_se"] for name in ("utility", "mastery")}
            expected = {name: skill[name] for name in ("status", "evidence", "utility", "mastery")}
            expected |= {"verdict": skill["verdict"], "effect": skill["effect"]}
            expected |= dict(zip(("low", "high"), skill["interval"], strict=True))
            expected |= {f"{name}_margin": error and 1.5 * error for name, error in errors.items()}
            expected["step"] = skill["exited"] or step
            assert at(skills[skill["id"]]["life"], expected["step"]) == approx(expected, abs=1e-6)
        for level, pool in data["pools"].items():
            active = [each for each in held if (each["level"], each["status"]) == (level, "active")]
            helping = [each for each in held if (each["level"], each["verdict"]) == (level, "helps")]
            others = [each for each in active if each not in helping]
            assert (pool["helps"][step], pool["active"][step]) == (len(helping), len(others))
            assert sum(sizes[step] for sizes in pool.values()) == sum(each["level"] == level for each in held)
        if step:
            masteries = [each["mastery"] for each in held if each["status"] == "active" and each["mastery"]]
            family = at(data["families"][0], step)
            assert family["baseline"] == approx(state["baselines"]["heat"], abs=1e-6)
            assert family["mastery"] == (approx(fmean(masteries), abs=1e-6) if masteries else None)


def test_a_familys_utility_pools_its_skills_comparisons(tmp_path):
    def group(step, skill, outcomes):
        return [episode_line(step, {skill: injected}, won, group=skill) for injected, won in outcomes]

    records = [
        *(skill_line("a"), skill_line("b"), skill_line("s", level="step")),
        *group(1, "a", [(True, True), (False, False)]),
        *group(2, "b", [(True, False), (True, True), (False, True), (False, True)]),
        *group(2, "s", [(True, True), (False, False)]),
    ]
    [family] = content(ingested(tmp_path, records, "--set", "discount=0.5", "--set", "min_evidence=2"))[
        "families"
    ]
    # Differences of 1 and -1/2, with weights of 1/2 (discounted to 1/4) and 1.
    assert family["utility"] == [None, approx((1 / 4 - 1 / 2) / (1 / 4 + 1))]


def test_a_long_run_keeps_few_frames_and_every_update(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_FRAMES", 4)
    compared = [episode_line(7, {"a": injected}, injected) for injected in (True, False)]
    data = content(ingested(tmp_path, [skill_line("a", 2), *compared, episode_line(18, {})]))
    assert data["frames"] == [0, 5, 10, 15, 18]
    assert by_id(data)["a"]["life"]["step"] == [2, 5, 7, 10, 15, 18]
    assert data["pools"]["task"]["incubating"] == [0, 1, 1, 1, 1]


def test_steps_set_aside_and_the_open_step_are_left_out(tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.import_skills([candidate("good")], author="tests", reason="to start with")
        for proposed in ([], [candidate("forgotten")]):
            play(ledger)
            ledger.close_step(proposed)
        evaluation = ledger.start_evaluation("heat the egg", "free")
        evaluation.finish(True)
        ledger.record_evaluation([evaluation], "seen")
        ledger.rewind(1, "to try again")
        play(ledger, lambda titles: False, groups=1)
        ledger.close_step([candidate("kept")])
        play(ledger)
    as_json("ledger", "quarantine", tmp_path, "good", "--reason", "waits for the open step")
    data = content(tmp_path)
    assert list(by_id(data)) == ["good", "kept"] and data["splits"] == []
    assert data["training"]["episodes"] == [32, 8] and data["training"]["successes"][1] == 0
    assert by_id(data)["good"]["life"]["evidence"][-1] == by_id(data)["good"]["evidence"]


def test_a_quarantine_shows_from_its_step(tmp_path):
    run = ingested(tmp_path, [skill_line("a"), episode_line(2, {})])
    as_json("ledger", "quarantine", run, "a", "--reason", "suspect")
    assert content(run)["pools"]["task"]["quarantined"] == [0, 0, 1]


@pytest.mark.parametrize(
    ("author", "shown"),
    [("/home/ada/models/tuned", "tuned"), ("C:\\models\\tuned", "tuned"), ("Qwen/Qwen3-4B", "Qwen/Qwen3-4B")],
)
def test_a_local_model_is_named_without_its_folders(author, shown, tmp_path):
    with open_ledger(tmp_path) as ledger:
        ledger.close_step([candidate("a", origin=Origin(author))])
    data = str(content(tmp_path))
    assert f"Proposed at step 1 by {shown}." in data and "models" not in data


@pytest.mark.parametrize(
    ("statuses", "sentence"),
    [
        (["passed", "noted"], "Of 2 audits, none failed; 1 passed; 1 found something to note."),
        (["failed", "not checkable"], "Of 2 audits, 1 failed (sample ratio); 1 could not be checked."),
    ],
)
def test_the_findings_end_with_the_audits(statuses, sentence, story):
    audits = [{"name": "sample_ratio", "status": status, "verdict": "So."} for status in statuses]
    assert content(story, audits)["findings"][-1] == sentence


def test_an_altered_ledger_or_a_failed_audit_heads_the_page(tmp_path):
    run = ingested(tmp_path, [skill_line("a"), *[episode_line(1, {"a": True})] * 40], "--allow-mismatch")
    with database(run) as connection:
        connection.exec_driver_sql("DROP TRIGGER events_no_update")
        connection.exec_driver_sql(
            "UPDATE events SET data = replace(data, 'heat', 'cool') WHERE kind = 'finished'"
        )
    chain, ratio = as_json("replay", "report", run, "--out", tmp_path / "page.html")["alarms"]
    assert "does not match its hashes" in chain and ratio.startswith("The audit sample ratio failed")
    html = (tmp_path / "page.html").read_text()
    assert html.index(chain) < html.index("<li>Over 1 step") < html.index("discount = 0.98")


def test_traffic_has_its_own_words_and_sections(shop):
    data = content(shop)
    assert [*data["sections"].values()] == [
        *("Verdicts", "The run", "Skills", "Outcomes", "Library", "Audits", "Method")
    ]
    rows = {group["key"]: group["rows"] for group in data["forest"]["groups"]}
    assert {key: [row["id"] for row in each] for key, each in rows.items()} == {
        "helps": ["good"],
        "harms": ["costly"],
        "negligible": ["wordy", "mixed"],
    }
    [good], reach = rows["helps"], data["forest"]["reach"]
    interval = as_json("replay", "why", shop, "good")["interval"]
    assert [(good[end] / 50 - 1) * reach for end in ("low", "high")] == approx(interval, abs=1e-3)
    assert [row["cost"] for row in rows["negligible"]] == [100, 0]
    assert rows["negligible"][1]["remark"] == "mixed · helps in shop · harms in bank"


def test_a_quarantine_leaves_one_count_of_those_that_help(shop, tmp_path):
    as_json("ledger", "quarantine", run := shutil.copytree(shop, tmp_path / "run"), "good", "--reason", "x")
    data = content(run)
    assert "Of 4 skills in use, none helps" in data["headline"] and data["pools"]["task"]["helps"][-2:] == [
        1,
        0,
    ]
    assert "Not in use, as they are in quarantine: good (last verdict: helps)." in data["remarks"]


@pytest.mark.parametrize(
    ("steps", "said"), [(0, "until step 1 closes: 3 episodes"), (1, "3 have no outcome")]
)
def test_a_run_whose_outcomes_are_all_awaited_says_how_many_wait(steps, said, tmp_path):
    with open_ledger(tmp_path, rules="calibrated") as ledger:
        ledger.import_skills([candidate("a")], author="tests", reason="to start with")
        ledger.task_skills([ledger.start_episode("heat the egg", family="heat") for _ in range(3)])
        if steps:
            ledger.close_step()
    data = content(tmp_path)
    assert said in " ".join(data["waiting"]) and data["kind"] == "traffic"
    assert [*data["sections"]] == ["verdicts", "findings", "skills", "audits", "method"]


def test_a_simulated_run_is_labelled_first(tmp_path):
    as_json("trainer", "simulate", "useless", "--set=steps=1", "--out", tmp_path / "run")
    assert replay_text("summary", tmp_path / "run").startswith("This run is simulated")
    as_json("replay", "report", tmp_path / "run", "--out", tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text()
    assert html.index("This run is simulated") < html.index("<h1>")


def test_a_trial_says_what_to_keep_and_its_mirrored_pairs_pass_the_audits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs("good", "bad")
    scripted_trial(Scripted(lambda job: 0.5 + 0.5 * ("good" in job.skills) - 0.5 * ("bad" in job.skills)))
    data = content("run")
    assert [*data["sections"].values()] == ["Verdicts", "The trial", "Skills", "Audits", "Method"]
    assert data["headline"] == "Of 2 skills tried, 1 helps and 1 harms."
    assert "Keep 1 of 2 skills: good." in data["remarks"] and "Keep 1 of 2" in replay_text("summary", "run")
    scores = {name: [skill["pair"][arm]["score"] for arm in ARMS] for name, skill in by_id(data).items()}
    assert scores == {"good": [1, 0], "bad": [0, 1]}
    told = replay_text("why", "run", "good")
    assert "exit" not in told and re.search(r"After \d+ runs, it was found to help", told)
    gate = cli("replay", "gate", "run")
    assert gate.status == 1 and "out of its folder" in gate.out and gate.out.count("bad") == 1
    assert not re.search(r"\bsteps? |episode", replay_text("summary", "run") + gate.out + str(data["forest"]))

    with connect("run") as connection:
        found = {each["name"]: each for each in audit(connection, ["independence", "fair_groups"])}
        assert (found["fair_groups"]["status"], found["independence"]["status"]) == (
            "passed",
            "not checkable",
        )
        assert [each["name"] for each in content("run", found.values())["audits"]] == ["fair_groups"]
        forged = "SELECT * REPLACE (true AS injected) FROM cache.assignments"
        connection.execute(f"CREATE OR REPLACE VIEW assignments AS {forged}")
        assert audit(connection, ["fair_groups"])[0]["status"] == "failed"


def test_a_skill_that_was_never_selected_has_no_figures(lives):
    assert "0.5" not in replay_text("why", lives, "useful", "--step", 0).partition("What is guaranteed")[0]
    assert "nothing was measured" in replay_text("why", lives, "useful", "--step", 0)


def test_transcripts_are_bounded_and_can_be_left_out(edits, tmp_path, monkeypatch):
    as_json("replay", "report", edits, "--out", tmp_path / "page.html", "--no-transcripts")
    assert "in a kitchen" not in str(unpacked((tmp_path / "page.html").read_text()))
    monkeypatch.setattr(transcripts, "MAX_TEXT", 10)
    assert content(edits)["episodes"][0]["turns"][0]["shown"] == "You a\n[19 characters are left out]\n egg."


@pytest.mark.parametrize(
    ("old", "new", "pieces", "note"),
    [
        ("a b c\n", "a x c\n", [("same", "a "), ("removed", "b "), ("added", "x "), ("same", "c\n")], ""),
        ("one two\n", "3 4 5\n", [("removed", "one two\n"), ("added", "3 4 5\n")], ""),
        ("1\n2\n3\n", "1\n2\n3\n\u202e", [("gap", "…\n"), ("same", "2\n3\n"), ("added", "\\u202e")], ""),
        ("a\r\n", "a\n", [], "Only its line endings or encoding changed."),
        ("a\n" * 4000, "b", [], "It is too long to compare."),
        ("", "a" * 30_000, [("added", "a" * 20_000)], "The rest of the difference is left out."),
    ],
    ids=["a word", "a line", "a hidden character", "line endings", "many lines", "a long line"],
)
def test_differences(old, new, pieces, note):
    assert change_in("Text", old, new) == Change("Text", pieces, note)


def test_a_trial_against_a_commit_judges_the_edit_and_not_the_skill(tmp_path):
    notes = {"against": "0123456789abcdef", "changes": {"a": "edited"}}
    with Ledger(
        tmp_path, embedder=WordEmbedder(), rules="trial", settings=Settings(min_similarity=0.3), notes=notes
    ) as ledger:
        ledger.import_skills([candidate("a")], author="tests", reason="a trial")
    assert "Its edit, compared with the old text, is undecided." in replay_text("why", tmp_path, "a")
    assert "that of the edit, compared with the old text: a." in " ".join(content(tmp_path)["remarks"])
