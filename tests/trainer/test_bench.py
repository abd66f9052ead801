"""Transcripts, branches and exports, of one short run."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer

from ledger import Episode, Reader, rules
from tests.credentials import bytes_of
from tests.support import as_json, assert_verifies, cli, events, library
from tests.trainer.chat_server import chat_server
from trainer.config import load_config
from trainer.config.record import open_ledger, recorded_config, start_of
from trainer.environments.host import Host, HostCall
from trainer.recipes.wording import TOOLS
from trainer.transcripts import sampled_transcripts
from trainer.types import Opening, Rollout, Task, TokenTurn, Trajectory

SHORT = ("steps=3", "checkpoints.every=2", "validation=false")


@pytest.fixture(scope="module")
def parent(arguments, tmp_path_factory):
    run = tmp_path_factory.mktemp("bench") / "parent"
    return run, as_json(*arguments(run, *SHORT))


def branch(parent, out, *keys):
    return "trainer", "branch", parent, "--step=2", "--out", out, *(f"--set={key}" for key in keys)


def weights(folder):
    return load_file(Path(folder, "model.safetensors"))


def are_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def test_a_small_run_keeps_every_turn_with_the_skills_that_it_showed(parent):
    run, trained = parent
    assert trained["transcripts"] == trained["episodes"] == 3 * 24
    skills = {each["id"]: each["principle"] for each in as_json("replay", "state", run)["skills"]}
    episodes = [as_json("replay", "episode", run, f"3:g0.{place}") for place in range(8)]
    assert {bool(each["given"]) for each in episodes} == {True, False}
    assert {turn["reply"] for each in episodes for turn in each["turns"]} & set(TOOLS)
    for episode in episodes:
        assert len(episode["turns"]) == episode["metrics"]["turns"]
        assert {name for turn in episode["turns"] for name in turn["skills"]} == set(episode["given"])
        for turn in episode["turns"]:
            assert episode["task"] in turn["shown"]
            assert all(skills[name] in turn["shown"] for name in turn["skills"])
            assert ("## Skills" in turn["shown"]) == bool(turn["skills"])


def test_a_redaction_takes_a_skill_out_of_the_transcripts(parent, tmp_path):
    run = shutil.copytree(parent[0], tmp_path / "run")
    given = next(name for each in events(run, "transcript") for turn in each.turns for name in turn.skills)
    [principle] = [
        each["principle"] for each in as_json("replay", "state", run)["skills"] if each["id"] == given
    ]
    assert bytes_of(run).count(principle.encode()) > 1
    as_json("ledger", "redact", run, given, "--reason=private")
    assert principle.lower().encode() not in bytes_of(run).lower()
    assert_verifies(run)


def test_a_large_run_keeps_whole_groups_of_every_step_within_its_size(arguments, tmp_path):
    keys = "steps=2", "validation=false", "policy.conversation=true", "transcripts.megabytes=0.05"
    result = cli(*arguments(tmp_path, *keys))
    kept = [each for each in as_json("replay", "events", tmp_path) if each["kind"] == "transcript"]
    assert f"Transcripts: {len(kept)} of 48 episodes, as transcripts.megabytes allows" in result.out
    for step in (1, 2):
        groups = [each["data"]["episode"].partition(".")[0] for each in kept if each["step"] == step]
        assert 8 <= len(groups) < 24 and len(set(groups[:8])) == 1
    assert 40_000 < sum(each.transcript_bytes for each in events(tmp_path, "cost")) <= 50_000
    first, *later = as_json("replay", "episode", tmp_path, f"1:{kept[0]['data']['episode']}")["turns"]
    assert later[0]["shown"].startswith(first["shown"]) and later[0]["repeated"] >= len(first["shown"])
    assert later[0]["shown"].removeprefix(first["shown"]).split()[0] == first["reply"]


def test_a_branch_with_nothing_changed_repeats_its_parent_and_leaves_it_untouched(parent, run, tmp_path):
    source, trained = parent
    before, place = bytes_of(source), f"checkpoints.folder={tmp_path / 'saved'}"
    result = cli(*branch(source, run, place), "--json")
    assert "from the checkpoint of step 2" in result.err and bytes_of(source) == before
    assert are_equal(weights(json.loads(result.out)["checkpoint"]), weights(trained["checkpoint"]))
    assert as_json("replay", "state", run)["skills"] == as_json("replay", "state", source)["skills"]
    assert [(each.head, each.step) for each in events(run, "branched")] == [(trained["head"], 2)]
    assert as_json("replay", "verify", run, "--head", trained["head"])["holds"]
    assert as_json(*branch(source, run, place)) == json.loads(result.out)


def test_a_branch_trains_by_its_own_settings(parent, tmp_path):
    keys = "grpo.learning_rate=0", "grpo.passes=2", "seed=1", "method=no-management"
    trained = as_json(*branch(parent[0], tmp_path / "new", *keys))
    assert are_equal(weights(trained["checkpoint"]), weights(parent[0] / "checkpoints" / "step-00002"))
    assert json.loads(Path(trained["checkpoint"], "trainer_state.json").read_text())["global_step"] == 6
    started = library(tmp_path / "new").run
    assert (started.rules, started.seed, started.settings.discount) == ("no-management", 1, 0.98)
    assert started.notes["label"] == "no-management" and "grpo.imitation_weight" not in started.config
    assert_verifies(tmp_path / "new")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("--step=1", "saved no policy at step 1. It has: 0, 2, 3."),
        ("--step=0", "For step 0, use `trainer run`"),
        ("--step=3", "would start after step 3, and steps is 3"),
        ("--set=lora.rank=4", "cannot change lora.rank"),
        ("--set=environment.split=nowhere", "nowhere"),
        ("--out={parent}", "is another run already"),
        ("--out={parent}/inner", "lies inside"),
    ],
)
def test_a_branch_that_cannot_be_is_refused_before_anything_is_written(given, cause, parent, tmp_path):
    before = bytes_of(parent[0])
    result = cli(*branch(parent[0], tmp_path / "new"), given.format(parent=parent[0]))
    assert result.status == 2 and cause in result.err
    assert not (tmp_path / "new").exists() and bytes_of(parent[0]) == before


@pytest.mark.parametrize("name", ["step-00001", "step-00002"])
def test_a_branch_leaves_checkpoints_that_are_not_its_own_alone(name, parent, tmp_path):
    (tmp_path / "checkpoints" / name).mkdir(parents=True)
    assert cli(*branch(parent[0], tmp_path)).status == 2
    assert sorted(each.name for each in tmp_path.rglob("*")) == ["checkpoints", name]


def test_a_branch_asks_for_the_endpoint_that_its_parent_did_not_record(tmp_path):
    keys = ["reflection.reflector=false", "reflection.endpoint=http://127.0.0.1:1/v1", "reflection.model=m"]
    open_ledger(load_config("demo", keys), tmp_path / "old", {}).close()
    assert "trained with reflection.endpoint, which" in cli(*branch(tmp_path / "old", tmp_path / "new")).err


def on_the_papers(settings):
    return replace(rules.rule_set("paper", settings.with_defaults(discount=0.5)), evictions=())


def test_own_rules_have_the_loss_of_their_base_and_a_branch_away_has_its_own_defaults(tmp_path, monkeypatch):
    monkeypatch.setattr(rules, "_LOADED", {})
    own = [f"rules={__name__}:on_the_papers", "ledger.discount=0.98"], ["rules=examples.own_rules:eager"]
    for number, (keys, other) in enumerate(zip(own, ["calibrated", "paper"], strict=True)):
        config = load_config("demo", keys)
        assert bool(config.imitation_weight) == (other == "paper")
        open_ledger(config, tmp_path / str(number), {}).close()
        with Reader(tmp_path / str(number)) as reader:
            assert start_of(recorded_config(reader, keys[:1])) == start_of(config)
            away = f"rules={other}"
            assert start_of(recorded_config(reader, [away])) == start_of(load_config("demo", [away]))


def test_a_transcript_has_a_call_of_a_tool_as_the_policy_wrote_it(thin_smollm):
    tokenizer, said = AutoTokenizer.from_pretrained(thin_smollm), "Let me look. search(a)"
    rollout = Rollout(
        Episode("g0.0", 1, "g0", "Find a.", None, None, None),
        Trajectory(Opening("", "Find a.", tools=({"name": "search"},)), ()),
        [TokenTurn([1], tokenizer.encode(said))],
        reward=0,
        replies=['<tool_call>{"name": "search"}</tool_call>'],
        shown=["Find a."],
        given=[((), ())],
    )
    kept, _ = sampled_transcripts([[rollout]], tokenizer, load_config("demo"), 0)
    assert kept["g0.0"][0].reply == said


def test_fewer_steps_than_a_run_has_are_refused(parent, arguments):
    result = cli(*arguments(parent[0], *SHORT, "steps=2"))
    assert result.status == 2 and "trained for 3 steps" in result.err and "trainer branch" in result.err


def test_an_export_is_the_policy_alone(parent, tmp_path):
    run, trained = parent
    assert as_json("trainer", "export", run, "--out", tmp_path / "model")["step"] == 3
    assert are_equal(weights(tmp_path / "model"), weights(trained["checkpoint"]))
    assert not list(tmp_path.glob("model/optimizer*")) and not list(tmp_path.glob("model/embeddings*"))
    assert "is there already" in cli("trainer", "export", run, "--out", tmp_path / "model").err
    as_json("trainer", "export", run, "--step=2", "--dtype=bfloat16", "--out", tmp_path / "half")
    assert {each.dtype for each in weights(tmp_path / "half").values()} == {torch.bfloat16}


def test_an_export_has_its_adapter_merged(arguments, tiny_policy, tmp_path):
    keys = "steps=1", "validation=false", "method=grpo", "lora.rank=2", "grpo.learning_rate=0.01"
    adapter = as_json(*arguments(tmp_path / "run", *keys, "environment.options.turns=10"))["checkpoint"]
    as_json("trainer", "export", tmp_path / "run", "--out", tmp_path / "model")
    assert not list(tmp_path.glob("model/adapter*"))
    tokens = AutoTokenizer.from_pretrained(tmp_path / "model").apply_chat_template(
        [{"role": "user", "content": "Make a chair."}], add_generation_prompt=True, return_tensors="pt"
    )
    exported, adapted, start = (
        AutoModelForCausalLM.from_pretrained(each)(**tokens).logits
        for each in (tmp_path / "model", adapter, tiny_policy)
    )
    assert torch.allclose(exported, adapted, atol=1e-4) and not torch.allclose(exported, start, atol=1e-2)
    named = cli(
        "trainer", "export", tmp_path / "run", "--out", tmp_path / "new", "--set=policy.model=own:build"
    )
    assert named.status == 2 and "start-own.build-0, which is missing" in named.err


def test_a_skill_too_long_for_a_prompt_is_named_at_the_start_and_never_selected(arguments, tmp_path):
    lengths = {"short": 1, "half": 30, "other-half": 31, "long": 400}
    skills = [{"skill_id": name, "title": name, "principle": "Now saw. " * n} for name, n in lengths.items()]
    (tmp_path / "bank.json").write_text(json.dumps({"general_skills": skills}))
    keys = f"bank={tmp_path / 'bank.json'}", "method=skillrl", "policy.max_prompt_tokens=150", "steps=1"
    given = arguments(tmp_path / "run", *keys)
    checked, trained = cli(*given, "--check"), cli(*given)
    assert (checked.status, trained.status) == (1, 0)
    assert all(
        "too little for 1 skill: 'long'" in " ".join(each.split()) for each in (checked.out, trained.err)
    )
    assert {each.skill for each in events(tmp_path / "run", "assigned")} == {"short", "half"}


def test_a_prompt_of_ones_own_is_sent_and_an_echo_of_it_is_no_skill(arguments, tmp_path):
    example = {"title": "short name", "principle": "what the agent should do", "when_to_apply": "the cue"}
    advice = {"title": "Saw", "principle": "Start with the saw.", "when_to_apply": "Make a chair."}
    (tmp_path / "coach.txt").write_text(f"Coach it on {{task}}.\n{{failed}}\nLike: {json.dumps(example)}")
    reply = json.dumps({"error_turn": 1, "step_skill": example, "task_skill": advice})
    with chat_server(lambda exchange: exchange.say(reply, pause=0.0005)) as server:
        keys = "reflector=false", f"endpoint={server.url}", "model=m", f"prompt={tmp_path / 'coach.txt'}"
        as_json(
            *arguments(tmp_path / "run", "steps=1", "validation=false", *(f"reflection.{k}" for k in keys))
        )
    assert all(each.prompt.startswith('Coach it on "') for each in server.exchanges)
    assert {each["title"] for each in as_json("replay", "state", tmp_path / "run")["skills"]} == {"Saw"}
    assert len(events(tmp_path / "run", "reflection_failed")) == len(server.exchanges) - 1 > 0
    assert events(tmp_path / "run", "cost")[-1].reflection_seconds > 0.0005 * len(reply)


def test_an_error_in_ones_own_environment_shows_its_own_frames_once(capsys, monkeypatch):
    monkeypatch.setattr("trainer.runtime.tracebacks._shown", set())
    host = Host("tests.trainer.toy_environment:Toy", {})
    for _ in range(2):
        host.answer(HostCall(0, "reset", (Task("cursed", "toy"), 0)))
    heading, place, line, error = capsys.readouterr().err.strip().splitlines()
    assert heading.startswith("Traceback") and "toy_environment.py" in place
    assert (line.strip(), error) == ('raise KeyError("no such room")', "KeyError: 'no such room'")
