"""The command's inputs, its check for a pull request, and the set that it writes."""

import gzip
import json
import subprocess
from pathlib import Path

import pytest

from ledger import LedgerError
from ledger.trial.skills import read_skills
from ledger.trial.tasks import read_tasks
from tests.ledger.trial.helpers import shell_trial, write_inputs, write_skill
from tests.support import assert_verifies, events

TASKS = [("1", "Say hi, é"), ("b", "Two\nlines")]
JSON_LINES = '{"id": 1, "prompt": "Say hi, é"}\n\n{"ID": "b", "Prompt": "Two\\nlines"}'
CSV = 'id,prompt\n1,"Say hi, é"\nb,"Two\nlines"\n'


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("tasks.jsonl", JSON_LINES.replace("\n", "\r\n").encode("utf-8-sig")),
        ("tasks.jsonl.gz", gzip.compress(JSON_LINES.encode())),
        ("tasks.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("tasks.csv", 'sep=;\n ID ;Prompt;\n;;\n1;Say hi, é;\nb;"Two\nlines";\n'.encode()),
        ("tasks.txt", 'prompt\tid\nSay hi, é\t1\n"Two\nlines"\tb\n'.encode("utf-16")),
        ("tasks.csv", 'Our tasks\n\nid, prompt\n1, "Say hi, é"\nb, "Two\nlines"\n'.encode()),
    ],
    ids=range(6),
)
def test_tasks_are_read_as_people_save_them(name, content):
    Path(name).write_bytes(content)
    assert [(each.id, each.prompt) for each in read_tasks(Path(name))] == TASKS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.jsonl", "", "holds no tasks"),
        ("t.jsonl", '{"id": "a"}', "line 1: prompt is missing"),
        ("t.jsonl", '{"id": "a", "promt": "x"}', "Did you mean 'prompt'"),
        ("t.jsonl", '{"id": "a", "prompt": "x", "files": "gone"}', "line 1: files: there is no gone"),
        ("t.jsonl", '{"id": "a", "prompt": "x", "answer": "\\ud83d"}', "line 1: a text holds half a"),
        ("t.csv", "id,prompt\na,x\n\na,y", "line 4: the id 'a' was already used in line 2"),
        ("t.csv", "id,prompt\na,x, and y", "line 2: the row has more cells"),
        ("t.csv", 'id,prompt\na,"x\nb,y', "line 2: this is not CSV"),
        ("t.csv", "id,question\na,x", "with the columns id and prompt"),
    ],
)
def test_a_bad_task_is_named_with_its_line(name, content, cause):
    Path(name).write_text(content)
    with pytest.raises(LedgerError, match=cause):
        read_tasks(Path(name))


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--max-runs", 1], "--max-runs: input should be greater than or equal to 2"),
        (["--agent", " "], "--agent: is empty"),
        (["--agent", "true \udcff"], "--agent: is not UTF-8 text"),
        (["--per-run", 10**400], "--per-run: input should be less than or equal to 1000"),
        (["--keep", "tasks.jsonl/best"], "is no folder that you can write to"),
        (["--keep", "skills/best"], "overlap"),
        (["--keep", "run"], "overlap"),
        (["--keep", "notes"], "holds other files"),
        (["--against", "main"], "not a git repository"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(more, cause):
    write_inputs("one")
    write_skill("mine", folder="notes")
    result = shell_trial("true", *more)
    assert result.status == 2 and cause in result.err and not Path("run").exists()


def test_the_plan_alone_runs_nothing_and_says_what_more_runs_can_show():
    write_inputs("one", "two")
    small, large = (
        json.loads(shell_trial("true", "--plan", "--json", "--max-runs", n).out) for n in (200, 2000)
    )
    assert (small["pairs"], small["confirmation_runs"]) == (90, 20)
    assert large["detectable"] < 0.15 < small["detectable"] and 200 < small["runs_for_15_points"] < 2000
    assert not Path("run").exists()


def test_the_set_to_keep_is_written_as_it_came_and_replaces_an_earlier_one():
    write_inputs("bad", "good")
    Path("skills/good/data.bin").write_bytes(b"\0\xff")
    agent = '[ ! -d "$SKILLS_DIR/bad" ]'
    for runs, kept in (2, ["bad", "good"]), (40, ["good"]):
        assert (
            json.loads(shell_trial(agent, "--keep", "best", "--max-runs", runs, "--json").out)["keep"] == kept
        )
        assert sorted(each.name for each in Path("best").iterdir()) == kept
    for file in "SKILL.md", "data.bin":
        assert Path("best/good", file).read_bytes() == Path("skills/good", file).read_bytes()


def commit():
    identity = ["-c", "user.name=tests", "-c", "user.email=tests@example.com", "-c", "commit.gpgsign=false"]
    for words in ["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Start"]:
        subprocess.run(["git", *words], check=True)


@pytest.fixture
def committed():
    write_inputs("same", "edited", "needed")
    commit()


def test_against_a_commit_links_are_followed_in_it_and_ignored_files_are_no_change():
    write_inputs("built")
    write_skill("linked", folder="shared")
    Path("skills/linked").symlink_to("../shared/linked")
    Path(".gitignore").write_text("out/\n*.log\n")
    Path("skills/built/out").mkdir()
    for name in "out/tool", "build.log":
        Path("skills/built", name).write_text("Made here.")
    commit()
    assert read_skills("skills", "HEAD").changes == {}
    write_skill("linked", "Do it otherwise.", folder="shared")
    skills = read_skills("skills", "HEAD")
    assert skills.changes == {"linked": "edited"} and "well" in skills.old["linked"].text.principle


def test_against_a_commit_an_edit_that_harms_fails_the_check(committed):
    assert shell_trial("false", "--against", "HEAD")[:2] == (0, "### Skills: none has changed\n")
    assert "has no commit 'gone'" in shell_trial("true", "--against", "gone").err
    write_skill("edited", "Do it badly.")
    agent = 'cd "$SKILLS_DIR" && [ -d same ] && [ -d needed ] && grep -q well edited/SKILL.md'
    result = shell_trial(agent, "--against", "HEAD")
    assert result.status == 1 and result.out.startswith("### Skills: 1 regression\n")
    assert "| `edited` | edited | harms | -100.0 |" in result.out and "`same`" not in result.out
    assert len(events("run", "finished")) == 20
    assert_verifies("run")
    assert shell_trial("true", "--against", "HEAD", "--out", "harmless", "--max-runs", 4).status == 0


def test_against_a_commit_deleting_a_skill_that_helps_is_a_regression(committed):
    Path("skills/needed").rename("skills/new")
    write_skill("new", "Something else.")
    result = shell_trial('[ -d "$SKILLS_DIR/needed" ]', "--against", "HEAD", "--max-runs", 24, "--json")
    found = json.loads(result.out)
    assert (result.status, found["regressions"], found["keep"]) == (1, ["needed"], None)
    changes = [(each["id"], each["change"], each["verdict"]) for each in found["skills"]]
    assert changes == [("new", "added", "undecided"), ("needed", "deleted", "harms")]


def test_a_skill_with_a_credential_is_refused_until_the_finding_is_allowed():
    write_inputs()
    write_skill("one", "Connect to postgresql://app:Zq8vN2xLr7Tw4KpB@db.internal/shop first.")
    result = shell_trial("true", "--max-runs", 2)
    assert result.status == 2 and "one/SKILL.md:5" in result.err and "Zq8v" not in result.err
    assert not Path("run").exists()
    assert shell_trial("true", "--max-runs", 2, "--allow", "one/SKILL.md:5").status == 0
    assert len(events("run", "admitted")) == 1
