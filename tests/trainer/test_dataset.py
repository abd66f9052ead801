"""A data set and a reward function as an environment, and the tutorial that uses it."""

import gzip
import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from datasets import Dataset, DatasetDict
from trl.rewards import think_format_reward

from examples.banking77.task import Precedents
from ledger import LedgerError
from tests.support import ROOT, SHARED, as_json, assert_verifies, cli, events, needs_shared
from trainer.config import load_config
from trainer.environments import tables
from trainer.environments.dataset import DatasetEnvironment
from trainer.models.prompts import Scene, turn_prompt
from trainer.types import Failure, Message, Trajectory

ROWS = [{"prompt": 'Café, or\n"tea"?', "answer": "007"}, {"prompt": "Which {one}?", "answer": "None"}]
CSV = 'prompt,answer\n"Café, or\n""tea""?",007\nWhich {one}?,None\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())


def exact(reply, answer):
    return reply == answer


def build(data=ROWS, reward=exact, **options):
    return DatasetEnvironment(data=data, reward=reward, **options)


def started(*given, **options):
    environment = build(*given, **options)
    environment.opening = environment.reset(environment.tasks("train")[0])
    return environment


def read(environment, split="train"):
    """The rows, as far as playing shows them."""
    return [
        {"prompt": environment.reset(task).goal, "answer": answer}
        for task in environment.tasks(split)
        for answer in ("007", "7", "None")
        if environment.reset(task) and environment.step(answer).success
    ]


def test_the_tutorial_runs(tiny_policy):
    page = (ROOT / "docs/own-task.md").read_text()
    Path("tickets").mkdir()
    for name, text in re.findall(r"as `([\w/.]+)`:\n\n```\w+\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(text)
    small = [f"policy.model={tiny_policy}", "policy.frozen_layers=1", "environment.workers=0"]
    small += [
        "environment.options.choices=['saw', 'drill']",
        "reflection.reflector=examples.banking77.task:Precedents",
    ]
    said = []
    for command in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        result = cli(*shlex.split(command), *(f"--set={key}" for key in small if "trainer run" in command))
        assert result.status == 0, result
        said.append(result.out)
    assert "train: 4 tasks; test: 2 tasks" in said[0] and "(0/2)" in said[2]
    assert as_json("replay", "sql", "runs/tickets", "SELECT count(*) n FROM episodes") == [{"n": 16}]
    assert_verifies("runs/tickets")
    again = "trainer", "run", "tickets.toml", "--out=runs/tickets", *(f"--set={key}" for key in small)
    refused = cli(*again, "--set=environment.options.prompt=message")
    assert refused.status == 2 and "environment.options.prompt" in refused.err
    test = Path("tickets/test.csv")
    test.write_text(test.read_text() + "Is it down?,support\n")
    for changed in (cli("trainer", "eval", "runs/tickets", "--trust-run"), cli(*again)):
        assert changed.status == 0 and "The rows of test are not those" in changed.err
    assert len({each.name for each in events("runs/tickets", "evaluation")}) == 2
    environment = DatasetEnvironment(**load_config("tickets.toml").environment.options)
    opening = environment.reset(environment.tasks("test")[0])
    assert opening.goal == "Which team should answer this? Please refund my last payment."
    assert [environment.step(each).score for each in environment.legal_replies()] == [1, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("rows.csv", CSV),
        ("rows.CSV", "\ufeff\n" + CSV.replace("\n", "\r\n") + ",\r\n\r\nprompt,answer\r\n"),
        ("rows.csv", ' Prompt ;ANSWER;\n"Café, or\n""tea""?"; 007;\nWhich {one}?;None'),
        ("rows.tsv", 'prompt\tanswer\n"Café, or\n""tea""?"\t007\nWhich {one}?\tNone\n'),
        ("rows.csv.gz", CSV),
        ("rows.jsonl", JSONL),
        ("rows.json", "\ufeff\n" + json.dumps(ROWS, indent=2)),
        ("rows.json", "\ufeff" + JSONL.replace("prompt", "Prompt") + "\n"),
    ],
)
def test_files_as_people_save_them(name, content):
    Path(name).write_bytes(gzip.compress(content.encode()) if name.endswith("gz") else content.encode())
    assert read(build(name)) == ROWS


def test_folders_shards_and_objects():
    Path("a[1]").mkdir()
    for number, row in enumerate(ROWS):
        Dataset.from_list([row]).to_parquet(f"a[1]/train-0000{number}-of-00002.parquet")
    Path("a[1]/test.csv").write_text(CSV)
    Path("own_rows.py").write_text(f"def rows():\n    return {ROWS!r}")
    both = DatasetDict(train=Dataset.from_list(ROWS), test=Dataset.from_list(ROWS))
    for data in ("a[1]", both, {"train": "own_rows:rows", "test": "a[1]/test.csv"}):
        assert read(build(data)) == read(build(data), "test") == ROWS
    assert read(build(both["train"].to_iterable_dataset())) == ROWS


def test_a_file_that_has_changed_is_read_again():
    Path("rows.csv").write_text(CSV)
    before = build("rows.csv").notes("train")
    Path("rows.csv").write_text(CSV.replace("007", "7"))
    assert read(build("rows.csv"))[0]["answer"] == "7" and build("rows.csv").notes("train") != before


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CSV + "a,b,c\n", {}, "rows.csv, line 5: the header on line 1 has 2 cells, and this row has 3"),
        (CSV + '"open,1\n', {}, "rows.csv, line 5: unexpected end"),
        (CSV + ",1\n", {}, "rows.csv, line 5: prompt is empty"),
        ("prompt,Prompt\na,b\n", {}, "line 1: the key 'prompt' occurs twice"),
        ("prompt,answer\n", {}, "holds no records"),
        ("", {}, "holds no records"),
        ("prompt,answer\n\udce9,1\n", {}, "line 2: this is not UTF-8"),
        (CSV, {"prompt": "Say {promt}"}, "line 2: there is no column 'promt'.*Did you mean 'prompt'"),
        (CSV + "b,007\n", {"id": "answer"}, "line 5: the id '007' is already used"),
        (CSV + "b,none.\n", {"choices": "answer"}, "has both 'None' and 'none.'"),
        (CSV, {"family": "prompt"}, "line 2: Task, family"),
        (CSV, {"only": {"answer": ["007", "008"]}}, "no row to train on has the answer '008'"),
        (CSV, {"reward": lambda reply, answr: 1}, "takes 'answr'.*Did you mean 'answer'"),
        (CSV, {"reward": lambda completion, answer: 1}, "not given what the policy wrote"),
        (CSV, {"prompt": "Say { prompt }"}, "prompt: must name a column"),
        (CSV, {"data": [{"prompt": float("nan")}]}, "row 1: prompt is empty"),
        (CSV, {"reward": "json:__name__"}, "is not a function"),
        (CSV, {"reward_range": [1, 0]}, "the lowest reward and then the highest"),
        (CSV, {"success_at": 2}, "success_at must be"),
        (CSV, {"promt": "x"}, "unknown key 'promt'"),
        (CSV, {"tools": [exact]}, "A tool needs type hints"),
        (CSV, {"data": "absent.csv"}, "no such file"),
        (CSV, {"data": {"test": "rows.csv"}}, "no split 'train'; it has test"),
        (CSV, {"data": {"train": "rows.csv", "validation": "rows.csv"}, "held_out": 0.1}, "held_out makes"),
        (CSV, {"data": [ROWS[0] | {"Answer": "7"}]}, "row 1: the key 'answer' occurs twice"),
        ("prompt,answer\na,\"['a', 'b']\"\n", {"choices": "answer"}, "line 2: answer is a list inside a"),
        (CSV, {"data": 3}, "must give a file or rows"),
        (CSV, {"data": ["a"]}, "row 1: a row must be a dictionary"),
        (CSV, {"data": [{"prompt": [{"role": "assistant", "content": "a"}]}]}, "row 1: the last message"),
        (CSV, {"data": [{"prompt": [{"from": "human"}]}]}, "row 1: prompt must be text, or a list"),
    ],
)
def test_bad_input_is_refused_with_its_place_and_cause(content, options, cause):
    Path("rows.csv").write_bytes(content.encode(errors="surrogateescape"))
    with pytest.raises(LedgerError, match=cause):
        build(**{"data": "rows.csv"} | options).tasks("train")


def test_two_files_for_one_split_and_too_many_rows_are_refused(monkeypatch):
    Path("train.csv").write_text(CSV)
    Path("train.jsonl").write_text(JSONL)
    with pytest.raises(LedgerError, match=r"train\.csv and train\.jsonl for one split"):
        build(".")
    monkeypatch.setattr(tables, "MAX_RECORDS", 1)
    with pytest.raises(LedgerError, match=r"line 4: .* limit of 1 records"):
        build("train.csv").tasks("train")


def test_held_out_rows_share_no_prompt_with_training_whatever_their_order():
    rows = [{"prompt": f"q{number % 200}", "answer": "a"} for number in range(400)]

    def prompts(rows, split, **options):
        environment = build(rows, held_out=0.25, **options)
        return [environment.reset(task).goal for task in environment.tasks(split)]

    held, kept = prompts(rows, "validation"), prompts(rows, "train")
    assert 70 < len(held) == 400 - len(kept) < 130 and set(held).isdisjoint(kept)
    assert set(prompts(rows[::-1], "validation")) == set(held)
    assert prompts(rows, "validation", prompt="Say {Prompt}") == [f"Say {each}" for each in held]


def test_a_process_whose_rows_were_shuffled_does_not_play_another_row_for_a_task():
    [task, _] = build(ROWS).tasks("train")
    assert build([*ROWS]).reset(task).goal == ROWS[0]["prompt"]
    with pytest.raises(LedgerError, match="give that a seed"):
        build(ROWS[::-1]).reset(task)


def test_rows_are_kept_by_a_truth_value():
    rows = [ROWS[0] | {"checked": False}, ROWS[1] | {"checked": True}]
    assert read(build(rows, only={"checked": [True]})) == ROWS[1:]


def test_a_row_has_its_columns_in_any_case_however_they_are_asked_for():
    def reward(reply, row):
        return "Answer" in row and reply == row.get("Answer") == row["ANSWER"] and not row.get("Other")

    assert started(reward=reward).step("007").success


def test_a_prompt_reaches_the_policy_as_it_was_written():
    assert turn_prompt(Scene(Trajectory(started().opening, ())), 2) == ROWS[0]["prompt"]
    assert started(prompt='{"n": {Answer}}').opening.goal == '{"n": 007}'
    said = [("system", "Be brief."), ("user", "1+1?"), ("assistant", "2"), ("user", "2+2?")]
    chat = [{"role": role, "content": content} for role, content in said]
    opening = started([{"prompt": chat, "answer": "4"}], system="Add.").opening
    assert started([{"prompt": np.array(chat), "answer": "4"}], system="Add.").opening == opening
    assert (opening.system, opening.goal) == ("Add.\n\nBe brief.", "2+2?")
    assert opening.messages == (Message("user", "1+1?"), Message("assistant", "2"))


def test_reward_functions_of_trl_work_unchanged():
    def plain(prompts, completions, answer, **_):
        return [float((prompts, completions, answer) == ([ROWS[0]["prompt"]], ["x"], ["007"]))]

    assert [started(reward=plain).step(each).score for each in "xy"] == [1, 0]
    chat = started([{"prompt": [{"role": "user", "content": "Why?"}]}], think_format_reward)
    assert [chat.step(each).success for each in ("<think>So.</think>Yes", "Yes")] == [True, False]


def test_a_reward_is_scaled_and_cannot_change_its_row():
    async def length(reply, row, factor=1):
        return factor * len(reply) - len(row.pop("answer"))

    environment = started(reward=length, reward_range=[-3, 1], success_at=0)
    ended = [environment.step(each) for each in ("", "ab", "abc")]
    assert [(each.score, each.success) for each in ended] == [(0, False), (0.5, False), (0.75, True)]
    assert len({each.observation for each in ended}) == 1


@pytest.mark.parametrize(
    ("reward", "cause"),
    [
        (2, r"returned 2, and .*reward_range is \[0, 1\]"),
        (float("nan"), "nan"),
        (None, "NoneType"),
        ("1", "str"),
    ],
)
def test_a_reward_that_is_no_score_is_an_error(reward, cause):
    with pytest.raises(LedgerError, match=cause):
        started(reward=lambda reply: reward).step("x")


def test_choices_are_a_list_a_columns_values_or_each_rows_own():
    assert not hasattr(build(), "legal_replies")
    assert started(choices=["a", "b"]).legal_replies() == ["a", "b"]
    for among in ([1, 2], (1, 2), np.array([1, 2])):
        assert started([ROWS[0] | {"among": among}], choices="among").legal_replies() == ["1", "2"]
    labels = started(choices="answer")
    assert labels.legal_replies() == ["007", "None"]
    assert [labels.step(each).valid for each in ("<think>Hm.</think> None\n", "maybe")] == [True, False]


def test_tools_are_called_until_a_reply_has_no_call():
    tools, completed = {}, []
    exec(re.search(r"def multiply.*?a \* b", (ROOT / "docs/own-task.md").read_text(), re.DOTALL)[0], tools)
    environment = started(
        reward=lambda completions: [completed.extend(*completions) or 1], tools=[tools["multiply"]]
    )
    assert environment.opening.tools[0]["function"]["parameters"]["required"] == ["a", "b"]

    def call(name, **arguments):
        return environment.step(
            f"<tool_call>{json.dumps({'name': name, 'arguments': arguments})}</tool_call>"
        )

    good, failing, unknown = call("multiply", a=6, b=7), call("multiply", a=6), call("divide")
    assert (good.observation.text, good.observation.tool, good.valid, good.done) == (
        "42",
        "multiply",
        True,
        False,
    )
    assert failing.valid and "missing 1 required" in failing.observation.text
    assert not unknown.valid and not environment.step("<tool_call>{").valid
    assert environment.step("42").done
    assert [each["role"] for each in completed] == [*["assistant", "tool"] * 3, "assistant", "assistant"]


@needs_shared
def test_the_banking_example_reads_the_real_files_and_its_reflector_sees_no_label():
    config = load_config(str(ROOT / "examples/banking77/banking77.toml"))
    environment = DatasetEnvironment(**config.environment.options, data=SHARED / "data/banking77")
    tasks = environment.tasks("test")
    opening = environment.reset(tasks[0])
    ended = [Trajectory(opening, [environment.step(each)]) for each in environment.legal_replies()]
    [won], lost = [each for each in ended if each.success], [each for each in ended if not each.success]
    assert (len(tasks), len(lost)) == (400, 9)
    alone, paired = Precedents().reflect([Failure(lost[0], None, 0), Failure(lost[0], won, 0)])
    assert alone.task_skill is None and paired.task_skill.principle == won.transitions[0].action
