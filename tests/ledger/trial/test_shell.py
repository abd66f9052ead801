"""The contract with an agent that is a shell command."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from ledger.trial import shell
from ledger.writing.transcripts import MAX_TEXT
from tests.ledger.trial.helpers import arguments, shell_trial, write_inputs, write_skill
from tests.support import ROOT, as_json, assert_verifies, command, events


def episodes(agent, *more, runs=2):
    result = shell_trial(agent, "--max-runs", runs, *more)
    assert result.status == 0, result.err
    return [as_json("replay", "episode", "run", each.episode) for each in events("run", "finished")]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def have_ended(file):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    pids = [*map(int, Path(file).read_text().split())]
    assert pids
    return not any(map(is_alive, pids))


def test_a_run_has_its_prompt_task_skills_and_files_and_nothing_becomes_shell_syntax():
    nasty = "$(touch $START_DIR/hit); `touch $START_DIR/hit` \"' é"
    Path("start").mkdir()
    Path("start/given.txt").write_text("given\n")
    write_inputs("one", "two", tasks=[{"id": nasty, "prompt": nasty, "files": "start", "answer": 42}])
    write_skill("three", nasty).joinpath("helper.sh").write_text("true")
    agent = 'cat; echo; echo "$TASK_ID"; ls; echo "$TASK_FILE"; echo more >> given.txt; '
    agent += 'cd "$SKILLS_DIR"; find . -type f | sort'
    grade = 'cat given.txt "$TASK_FILE"; echo; head -1 "$AGENT_OUTPUT"'
    for episode in episodes(agent, "--grade", grade, "--jobs", 2, runs=4):
        acted, graded = (turn["reply"].splitlines() for turn in episode["turns"])
        files = [f"./{name}/SKILL.md" for name in episode["given"]]
        assert acted[:4] == [nasty, nasty, "given.txt", ""]
        assert set(acted[4:]) == {*files, *["./three/helper.sh"] * ("three" in episode["given"])}
        assert (
            graded[:2] == ["given", "more"] and json.loads(graded[2])["answer"] == 42 and graded[3] == nasty
        )
    assert not Path("hit").exists() and Path("start/given.txt").read_text() == "given\n"


@pytest.mark.parametrize(
    ("agent", "grade", "success", "score", "metrics"),
    [
        ("true", None, True, None, {}),
        ("kill -9 $$", None, False, None, {}),
        ("ls $SKILLS_DIR/absent", None, False, None, {}),
        ("sh $SKILLS_DIR/absent/run.sh", None, False, None, {}),
        ("""printf 'x\\n{"Score": 0.25, "metrics": {"n": 7}}\\r\\n\\n'; false""", None, None, 0.25, {"n": 7}),
        ("""echo '{"score": 1}'; echo bye; false""", None, False, None, {}),
        ("""echo '{"score": 1, "metrics": {"n": 7}}'""", "false", False, None, {"n": 7}),
        ("false", """echo '{"success": true}'""", True, None, {}),
        ("true", """printf 'x\\n{\\n  "score": 0.25\\n}\\n'""", None, 0.25, {}),
        ("""echo '{"metrics": {"model": "m", "n": 7}}'""", "true", True, None, {"n": 7}),
    ],
)
def test_the_outcome_is_the_last_line_or_else_the_status(agent, grade, success, score, metrics):
    write_inputs("one")
    assert shell_trial(agent, "--max-runs", 2, *(["--grade", grade] if grade else [])).status == 0
    episode = events("run", "finished")[0]
    assert episode.metrics.pop("seconds") >= 0
    assert (episode.success, episode.score, episode.metrics) == (success, score, metrics)


def test_status_75_is_tried_again_in_a_fresh_folder_and_never_scored(monkeypatch):
    monkeypatch.setattr(shell, "PAUSES", (0, 0))
    write_inputs("one")
    agent = (
        'test -e used && exit 1; touch used; cd "$START_DIR"; echo >> n; [ $(wc -l < n) -gt 2 ] || exit 75'
    )
    assert [each["success"] for each in episodes(agent)] == [True, True]
    assert Path("n").read_text() == "\n" * 4
    result = shell_trial("true", "--grade", "exit 75", "--out", "outage")
    assert result.status == 3 and "outage" in result.err and not events("outage", "finished")


def test_a_timeout_is_a_failure_and_no_process_outlives_its_run():
    write_inputs("one")
    note = 'echo $! >> "$START_DIR/pids"'
    agent = f'sleep 100 & {note}; (setsid sleep 100 & {note}); [ -d "$SKILLS_DIR/one" ] && sleep 100; true'
    slow, quick = sorted(episodes(agent, "--timeout", 1, "--jobs", 2), key=lambda each: not each["given"])
    assert (slow["success"], slow["turns"][0]["status"], quick["success"]) == (False, "ran out of time", True)
    wait_until(lambda: have_ended("pids"))


def test_output_is_capped_with_its_last_line_kept_and_keys_stay_out(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "correct-horse-battery")
    write_inputs("one")
    flood = """yes | head -c 6000000; printf '\\377\\n{"score": 0.5}'"""
    agent = f'echo $SHOP_API_KEY >&2; [ -d "$SKILLS_DIR/one" ] || exit; {flood} # correct-horse-battery'
    episode = next(each for each in episodes(agent) if each["given"])
    assert episode["score"] == 0.5 and len(episode["turns"][0]["reply"]) < MAX_TEXT + 100
    assert episode["turns"][0]["errors"] == "[credential]\n"
    assert not any(b"correct-horse" in file.read_bytes() for file in Path("run").iterdir())


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        (["--agent", "no-such-agent"], "The agent cannot start: it exited with 127"),
        (["--agent", "echo 'open"], "The agent cannot start: it exited with 2"),
        (["--agent", f"{sys.executable} -Sm my_agent"], "No module named my_agent"),
        (["--grade", """echo '{"score": .5}'"""], "is not JSON with a value"),
        (["--grade", """echo "{'success': False}" """], "is not JSON with a value"),
        (["--grade", """echo '{"score": null}'"""], "is not JSON with a value"),
        (["--grade", "./tasks.jsonl"], "The grader cannot start: it exited with 126"),
        (["--grade", """echo '{"score": 7}'"""], "score: is 7, but must be from 0 to 1"),
    ],
)
def test_a_command_at_fault_stops_the_trial_at_once_and_can_be_corrected(more, cause):
    write_inputs("one")
    result = shell_trial("true", *more)
    assert result.status == 2 and cause in result.err and not events("run", "finished")
    Path("my agent.sh").write_text("true")
    assert [each["success"] for each in episodes("sh 'my agent.sh'")] == [True, True]


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_after_a_signal_no_process_is_left_and_no_finished_run_is_repeated(how):
    write_inputs("one", "two")
    agent = (
        'cd "$START_DIR"; echo >> started; [ -e resumed ] || [ $(wc -l < started) -le 3 ] && exit 0; '
        "echo $SKILLS_DIR > scratch; sleep 100 & echo $$ $! > new; mv new pids; wait"
    )
    started = command("ledger", *arguments(agent, "--max-runs", 8))
    with subprocess.Popen(
        started, stderr=subprocess.PIPE, env=os.environ | {"PYTHONPATH": str(ROOT)}
    ) as process:
        wait_until(lambda: Path("pids").exists() and len(events("run", "finished")) == 3)
        process.send_signal(how)
        assert b"Traceback" not in process.communicate()[1]
    wait_until(lambda: have_ended("pids") and not Path(Path("scratch").read_text().strip()).exists())
    Path("resumed").touch()
    assert [each["success"] for each in episodes(agent, runs=8)] == [True] * 8
    assert Path("started").read_text() == "\n" * 9
    assert_verifies("run")


def test_a_key_in_a_command_or_a_prompt_stays_out_of_the_ledger(monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "horse-of-the-prompt")
    write_inputs("one", tasks=[{"id": "a", "prompt": "Log in with horse-of-the-prompt."}])
    agent = "MY_API_KEY='horse-of-the-agent' printenv MY_API_KEY"
    grade = 'grep -c horse "$AGENT_OUTPUT"; echo --api-key horse-of-the-grader "Bearer horse-of-a-header"'
    acted, graded = episodes(agent, "--grade", grade)[0]["turns"]
    assert acted["reply"] == "[credential]\n" and graded["reply"].startswith("1\n")
    assert not any(b"horse-of" in file.read_bytes() for file in Path("run").iterdir())


def test_a_link_in_a_task_s_files_works_and_does_not_lead_back_to_them():
    Path("start").mkdir()
    for name in "start/inside", "outside":
        Path(name).write_text(f"{name}\n")
    Path("start/absolute").symlink_to(Path("start/inside").absolute())
    Path("start/relative").symlink_to("../outside")
    write_inputs("one", tasks=[{"id": "a", "prompt": "Change it.", "files": "start"}])
    for episode in episodes("echo more >> absolute; cat inside relative"):
        assert episode["turns"][0]["reply"] == "start/inside\nmore\noutside\n"
    assert Path("start/inside").read_text() == "start/inside\n"


def test_a_repository_as_a_task_s_files_comes_without_the_skills_the_answers_and_the_ledger():
    write_inputs("one", tasks=[{"id": "a", "prompt": "Look around.", "files": "."}])
    Path("code.py").touch()
    os.mkfifo("daemon.pipe")
    assert [each["turns"][0]["reply"] for each in episodes("ls -A")] == ["code.py\n"] * 2
