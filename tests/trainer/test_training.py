"""Short real runs of the demo's world, with TRL and the real embedder."""

import json
import os
import random
import re
import shutil
import signal
import threading
import time
from collections import Counter
from itertools import product
from pathlib import Path
from statistics import fmean

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from benchmarks.comparison import essence
from ledger import Ledger, SkillText
from tests.support import as_json, assert_verifies, candidate, checks, cli, events, library
from tests.trainer.chat_server import chat_server
from tests.trainer.conftest import FAMILIES, STEPS, closed_steps
from tests.trainer.forked import forked, trainer_command
from trainer import training
from trainer.config import load_config
from trainer.coordinator import Coordinator
from trainer.grpo import EpisodeGRPOTrainer
from trainer.models.policy import load_tokenizer
from trainer.rollouts.sampler import Sampler
from trainer.runtime.ranks import Ranks
from trainer.types import Reflection


@pytest.fixture(scope="module")
def undisturbed(arguments, tmp_path_factory):
    run = tmp_path_factory.mktemp("undisturbed")
    done = cli(*arguments(run), "--json")
    assert done.status == 0, done.err
    return run, json.loads(done.out), done.err


def weights(folder):
    return next(Path(folder).glob("*.safetensors")).read_bytes()


def lifecycle(run):
    return [event for event in essence(run) if event[1] not in ("started", "checkpoint")]


@pytest.fixture
def signalled(tmp_path_factory):
    def signalled(arguments, run, step, number, delay=0):
        """Start a run, and send it a signal once it has closed a step."""
        errors = tmp_path_factory.mktemp("process") / "errors"
        with forked(trainer_command, arguments, errors=errors) as process:
            while process.status is None and closed_steps(run) < step:
                time.sleep(0.02)
            time.sleep(delay)
            os.kill(process.pid, number)
            status = process.wait()
        assert "Traceback" not in errors.read_text()
        assert_verifies(run)
        return status, errors.read_text()

    return signalled


def test_a_run_proposes_admits_retrieves_and_randomises_skills(undisturbed, tiny_policy):
    run, result, progress = undisturbed
    assert {check["status"] for check in checks(run, "--head", result["head"]).values()} == {"passed"}
    skills = as_json("replay", "state", run)["skills"]
    assert {skill["level"] for skill in skills if skill["evidence"]} == {"task", "step"}
    origin = as_json("replay", "why", run, skills[0]["id"])["origin"]
    assert not origin["episodes"][0]["success"] and origin["episodes"][0]["task"] in origin["shown"]
    assert f"{STEPS}/{STEPS}" in progress and f"library {len(skills)}" in progress and "success" in progress
    assert weights(result["checkpoint"]) != weights(tiny_policy)
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["step-00006", "step-00008"]


def test_the_policy_reads_exactly_the_skills_that_the_ledger_says_were_injected(
    arguments, tiny_policy, tmp_path, monkeypatch
):
    prompts, play, tokenizer = {}, Sampler.play_all, load_tokenizer(tiny_policy)

    def spy(*given):
        played = play(*given)
        for rollout in played:
            texts = tokenizer.batch_decode([turn.prompt for turn in rollout.turns])
            prompts[rollout.episode.step, rollout.episode.id] = texts
        return played

    monkeypatch.setattr(Sampler, "play_all", spy)
    as_json(*arguments(tmp_path, "steps=3", "environment.options.families=2"))
    titles = {
        skill["id"]: skill["title"].lower().replace(",", "")
        for skill in as_json("replay", "state", tmp_path)["skills"]
    }
    assigned = [
        (event["step"], event["data"])
        for event in as_json("replay", "events", tmp_path)
        if event["kind"] == "assigned"
    ]
    assert {data["injected"] for _, data in assigned} == {True, False}
    for step, data in assigned:
        assert (
            any(titles[data["skill"]] in text for text in prompts[step, data["episode"]]) == data["injected"]
        )
    unaided = prompts.keys() - {(step, data["episode"]) for step, data in assigned if data["injected"]}
    assert any(step > 1 for step, _ in unaided) and not any(
        "skills" in text for key in unaided for text in prompts[key]
    )


def test_a_killed_run_ends_with_the_same_weights_and_events(undisturbed, signalled, arguments, tmp_path):
    rng = random.Random(0)
    assert signalled(arguments(tmp_path), tmp_path, 2, signal.SIGKILL, rng.uniform(0, 0.1))[0] == -9
    status, message = signalled(arguments(tmp_path), tmp_path, 4, signal.SIGINT)
    assert (
        status == 130 and "Interrupted" in message and "Starting again, with no checkpoint. Step" in message
    )
    assert weights(as_json(*arguments(tmp_path))["checkpoint"]) == weights(undisturbed[1]["checkpoint"])
    assert essence(tmp_path) == essence(undisturbed[0])
    assert {1, 2, 4} <= {event["step"] for event in as_json("replay", "events", tmp_path, "--set-aside")}


@pytest.mark.parametrize("run", ["postgresql"], indirect=True)
def test_sigterm_saves_the_last_whole_step(run, undisturbed, signalled, arguments, tmp_path):
    given = arguments(run, "checkpoints.every=100", f"checkpoints.folder={tmp_path / 'saved'}")
    status, message = signalled(given, run, 2, signal.SIGTERM)
    assert status == 143 and as_json("replay", "verify", run)["head"] in message
    last = as_json("replay", "events", run)[-1]
    assert (last["kind"], last["step"]) == ("checkpoint", library(run).step)
    assert weights(as_json(*given)["checkpoint"]) == weights(undisturbed[1]["checkpoint"])
    assert lifecycle(run) == lifecycle(undisturbed[0])


def test_validation_plays_the_same_tasks_in_both_modes(undisturbed):
    results = [
        each["data"] for each in as_json("replay", "events", undisturbed[0]) if each["kind"] == "evaluated"
    ]
    plays = Counter((each["step"], each["mode"], each["task_id"]) for each in results)
    assert plays == Counter(product([0, 3, 6, STEPS], ["assisted", "free"], FAMILIES))
    assert {each["mode"] for each in results if each["skills"]} == {"assisted"}


def test_a_last_validation_that_is_cut_short_is_made_up(undisturbed, arguments, finished, monkeypatch):
    shutil.rmtree(finished / "checkpoints" / "step-00008")
    play = training.play_episodes

    def preempted(*given):
        if given[-1] == STEPS:
            signal.raise_signal(signal.SIGTERM)
        return play(*given)

    with monkeypatch.context() as patch:
        patch.setattr(training, "play_episodes", preempted)
        assert cli(*arguments(finished)).status == 143
    assert weights(as_json(*arguments(finished))["checkpoint"]) == weights(undisturbed[1]["checkpoint"])
    assert lifecycle(finished) == lifecycle(undisturbed[0])


def test_each_steps_cost_is_recorded_and_tensorboard_shows_the_library_beside_the_loss(arguments, tmp_path):
    began = time.monotonic()
    as_json(*arguments(tmp_path, "steps=2", "report_to=tensorboard"))
    costs = [each["data"] for each in as_json("replay", "events", tmp_path) if each["kind"] == "cost"]
    assert (
        2 * 24 * 3
        <= sum(each["environment_steps"] for each in costs)
        == sum(each["reply_tokens"] for each in costs)
    )
    assert {stage for each in costs for stage in each["seconds"]} >= {
        "generation",
        "environment",
        "update",
        "ledger",
    }
    assert 0 < sum(sum(each["seconds"].values()) for each in costs) < time.monotonic() - began
    board = EventAccumulator(str(tmp_path / "checkpoints" / "tensorboard")).Reload()
    assert [(each.step, each.value) for each in board.Scalars("train/library/skills")] == [
        (1, len(library(tmp_path, 1).members)),
        (2, len(library(tmp_path).members)),
    ]
    assert [each.step for each in board.Scalars("train/loss")] == [1, 2]
    assert [each.step for each in board.Scalars("train/validation/train/free")] == [0, 2]


def test_lost_workers_change_neither_the_ledger_nor_the_weights(undisturbed, arguments, tmp_path):
    shaky = [
        "environment.name=tests.trainer.toy_environment:ShakyRecipes",
        f"environment.options.folder={tmp_path}",
    ]
    run = tmp_path / "run"
    result = as_json(*arguments(run, *shaky, "environment.workers=2", "environment.timeout=3"))
    assert {path.name for path in tmp_path.iterdir()} == {"run", "die", "hang", "hanging", "raise"}
    assert (
        sum(each["data"]["restarts"] for each in as_json("replay", "events", run) if each["kind"] == "cost")
        > 2
    )
    assert lifecycle(run) == lifecycle(undisturbed[0])
    assert weights(result["checkpoint"]) == weights(undisturbed[1]["checkpoint"])


def test_a_task_that_can_never_be_played_halts_training_and_is_not_scored(arguments, tmp_path):
    broken = ["environment.name=tests.trainer.toy_environment:BrokenRecipes", "grpo.tasks_per_step=4"]
    result = cli(*arguments(tmp_path, *broken, "validation=false"))
    assert result.status == 3 and "'boat' cannot be played" in result.err and "3 times" in result.err
    assert library(tmp_path).episodes == 0


def test_a_steps_episodes_are_in_the_ledger_before_they_are_played(arguments, tmp_path, monkeypatch):
    def killed(*_):
        begun.extend(events(tmp_path, "begun"))  # as another process would read them
        raise KeyboardInterrupt

    begun = []
    monkeypatch.setattr(Sampler, "play_all", killed)
    assert cli(*arguments(tmp_path, "method=grpo", "validation=false")).status == 130
    assert len(begun) == 3 * 8 and {each.task_id for each in begun} < set(FAMILIES)


def test_a_score_and_metrics_reach_the_ledger_the_reward_and_an_evaluation(arguments, tmp_path):
    graded = "environment.name=tests.trainer.toy_environment:GradedRecipes"
    as_json(*arguments(tmp_path, graded, "method=grpo", "steps=1", "grpo.invalid_penalty=0"))
    finished = events(tmp_path, "finished")
    assert {each.success for each in finished} == {None} and len({each.score for each in finished}) > 1
    for each in finished:
        assert (
            each.reward == each.score and each.metrics["nails"] == 2 * each.metrics["turns"] == 2 * each.turns
        )
    [cost] = [each for each in events(tmp_path, "cost") if each.environment_steps]
    assert sum(each.metrics["tokens"] for each in finished) == cost.prompt_tokens + cost.reply_tokens
    [split] = as_json("trainer", "eval", tmp_path, "--trust-run")["scores"]
    assert split["mean_score"] == pytest.approx(
        fmean(each.score for each in events(tmp_path, "evaluated")[-4:])
    )
    printed = cli("trainer", "eval", tmp_path, "--trust-run").out
    assert re.search(rf"mean score +{split['mean_score']:.3f}", printed)


def test_reflection_overlaps_the_update(arguments, tmp_path, monkeypatch):
    step = EpisodeGRPOTrainer._optimise
    monkeypatch.setattr(
        EpisodeGRPOTrainer, "_optimise", lambda *given: (Patient.updating.set(), step(*given))[1]
    )
    monkeypatch.setattr("trainer.reflection.load_reflector", lambda *_: Patient())
    as_json(*arguments(tmp_path, "steps=1"))
    assert library(tmp_path).members


def test_lora_with_two_passes_resumes_exactly(arguments, tmp_path):
    keys = ["lora.rank=2", "grpo.passes=2", "validation=false"]
    whole = as_json(*arguments(tmp_path / "whole", *keys, "steps=2"))
    as_json(*arguments(tmp_path / "parts", *keys, "steps=1"))
    parts = as_json(*arguments(tmp_path / "parts", *keys, "steps=2"))
    assert weights(parts["checkpoint"]) == weights(whole["checkpoint"])
    assert weights(parts["checkpoint"]) != weights(tmp_path / "parts" / "checkpoints" / "step-00001")


@pytest.fixture
def finished(undisturbed, tmp_path):
    return shutil.copytree(undisturbed[0], tmp_path / "run")


def test_a_finished_run_is_left_as_it_is(finished, undisturbed, arguments):
    assert as_json(*arguments(finished))["head"] == undisturbed[1]["head"]


@pytest.mark.parametrize(
    ("key", "difference"),
    [
        ("ledger.discount=0.5", "discount was 0.99, now 0.5"),
        ("embedder=another", "now 'another'"),
        ("reflection.reflector=tests.trainer.test_training:OffTopic", "were written by trainer.recipes"),
        ("grpo.group_size=4", "grpo.group_size was 8, now 4"),
    ],
)
def test_resuming_under_other_settings_is_refused_with_the_difference(key, difference, finished, arguments):
    result = cli(*arguments(finished, key))
    assert result.status == 2 and difference in result.err


def test_a_bank_binds_the_settings_before_any_episode_does(arguments, tmp_path):
    bank = tmp_path / "bank.json"
    bank.write_text('{"general_skills": [{"title": "Saw", "principle": "Now saw."}]}')
    keys = ["method=skillrl", f"bank={bank}", "steps=1"]
    assert cli(*arguments(tmp_path / "run", *keys, "policy.max_prompt_tokens=5")).status == 3
    assert "method was 'skillrl'" in cli(*arguments(tmp_path / "run")).err
    as_json(*arguments(tmp_path / "run", *keys))
    assert as_json(
        "replay", "sql", tmp_path / "run", "SELECT count(*) AS n FROM evaluations WHERE step = 0"
    ) == [{"n": 8}]


def test_the_configs_guards_refuse_skills(arguments, tmp_path):
    as_json(*arguments(tmp_path, "steps=1", "validation=false", "guards.deny=['finally']"))
    assert {skill.level for skill in library(tmp_path).members.values()} == {"step"}


def test_a_bank_that_awaits_approval_is_distilled_once_and_stops_nothing(arguments, tmp_path):
    keys = ["method=skillrl", "skillrl.episodes=8", "ledger.approval=true", "steps=2", "patience=2"]
    as_json(*arguments(tmp_path, *keys))
    coordinator = Coordinator(config := load_config("demo", keys), Ranks())
    with Ledger(tmp_path / "bare", settings=config.ledger) as ledger:
        coordinator.ledger = ledger
        assert coordinator.awaits_distillation()
        ledger.import_skills([candidate("waiting")], author="tests", reason="to approve")
        assert not ledger.view.texts and not coordinator.awaits_distillation()
    assert [skill.pending for skill in library(tmp_path).members.values()] == [True] * len(FAMILIES)


def test_missing_or_foreign_checkpoints_never_cost_a_step(finished, arguments):
    (finished / "checkpoints" / "step-00008" / "ledger-head.txt").write_text("another run's")
    assert "is not the checkpoint that this ledger recorded" in cli(*arguments(finished, "steps=9")).err
    shutil.rmtree(finished / "checkpoints")
    assert "is missing" in cli(*arguments(finished, "steps=9")).err
    assert library(finished).step == STEPS


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.pt", "sizes.json"])
def test_a_checkpoint_that_is_not_whole_is_refused(name, finished, arguments):
    (finished / "checkpoints" / "step-00008" / name).write_text("cut short")
    for steps in (STEPS, STEPS + 1):
        result = cli(*arguments(finished, f"steps={steps}"))
        assert result.status == 2 and f"{name} is missing, or is not the size" in result.err


def test_a_copy_of_a_ledger_leaves_the_originals_checkpoints_alone(arguments, tmp_path):
    original = Path(as_json(*arguments(tmp_path / "a.sqlite", "steps=1"))["checkpoint"])
    copy = arguments(
        shutil.copy(tmp_path / "a.sqlite", tmp_path / "b.sqlite"), "steps=2", "checkpoints.keep=1"
    )
    assert "belongs to the ledger at" in cli(*copy).err
    shutil.copytree(tmp_path / "checkpoints", tmp_path / "own")
    assert as_json(*copy, f"--set=checkpoints.folder={tmp_path / 'own'}")["steps"] == 2
    assert original.is_dir()


def test_a_run_that_met_the_prompt_limit_goes_on_under_a_higher_one(arguments, tmp_path):
    as_json(*arguments(tmp_path, "steps=1"))
    result = cli(*arguments(tmp_path, "steps=3", "policy.max_prompt_tokens=5"))
    assert result.status == 3 and "Raise that limit" in result.err
    assert as_json(*arguments(tmp_path, "steps=3"))["steps"] == 3


def test_a_faulty_reflector_costs_its_candidates_and_not_the_ledger(arguments, tmp_path):
    result = cli(
        *arguments(tmp_path, "patience=2", "reflection.reflector=tests.trainer.test_training:Faulty")
    )
    assert (
        result.status == 3 and "The last: Reflection, error_turn: Input should be a valid int" in result.err
    )
    assert result.err.count("Traceback") == 1 and 'error_turn="turn 2"' in result.err
    assert re.search(r'recent call last\):\n  File ".*test_training.py", line \d+, in reflect', result.err)
    assert_verifies(tmp_path)


def test_a_new_ledger_does_not_prune_an_old_runs_checkpoints(finished, arguments):
    (finished / "ledger.sqlite").unlink()
    assert "another run's checkpoints" in cli(*arguments(finished)).err
    assert len(list((finished / "checkpoints").iterdir())) == 2


def test_a_checkpoint_that_cannot_be_written_leaves_the_last_one(finished, arguments, monkeypatch):
    def no_space(*_):
        raise RuntimeError("file write failed")

    with monkeypatch.context() as patch:
        patch.setattr(torch, "save", no_space)
        result = cli(*arguments(finished, "steps=9"))
    assert result.status == 3 and "If the disk is full" in result.err
    assert sorted(path.name for path in (finished / "checkpoints").iterdir()) == ["step-00006", "step-00008"]
    result = cli(*arguments(finished, "steps=9"))
    assert "from the checkpoint of step 8. Step 9 is set aside" in result.err and "for 9 steps" in result.out
    assert_verifies(finished)


def test_a_run_whose_replies_are_nearly_all_badly_formed_stops_and_shows_one(
    arguments, tmp_path, monkeypatch
):
    reported, report = [], EpisodeGRPOTrainer.report
    monkeypatch.setattr(
        EpisodeGRPOTrainer, "report", lambda self, given: (reported.append(given), report(self, given))
    )
    toy = "environment.name=tests.trainer.toy_environment:PickyRecipes"
    result = cli(*arguments(tmp_path, toy, "patience=2", "method=grpo", "validation=false"))
    assert result.status == 3 and "Stopped after step 2" in result.err
    assert re.search(r"nearly every reply was badly formed.* One reply: '\w+'", result.err)
    assert [each["invalid_turns"] for each in reported] == [1, 1]


def test_a_stocked_library_that_retrieves_nothing_stops_the_run(arguments, tmp_path):
    result = cli(
        *arguments(tmp_path, "patience=2", "reflection.reflector=tests.trainer.test_training:OffTopic")
    )
    assert result.status == 3 and "Stopped after step 3" in result.err and "none was retrieved" in result.err


def test_an_endpoint_that_always_fails_stops_the_run_and_a_mended_one_goes_on(
    tiny_policy, tmp_path, monkeypatch
):
    skill = {"title": "Try the saw", "principle": "Now saw.", "when_to_apply": "Make a chair."}
    reply = json.dumps({"error_turn": 1, "step_skill": skill, "task_skill": skill})
    monkeypatch.setenv("THE_KEY", "sk-very-secret")

    def train(script):
        with chat_server(script) as server:
            (tmp_path / "run.toml").write_text(
                f"steps = 3\npatience = 2\ngrpo.tasks_per_step = 2\n"
                f"environment = {{name = 'recipes', workers = 0}}\n"
                f"policy = {{model = '{tiny_policy}', max_reply_tokens = 1}}\n"
                f"reflection = {{endpoint = '{server.url}', model = 'm', api_key_variable = 'THE_KEY'}}"
            )
            return cli("trainer", "run", tmp_path / "run.toml", "--out", tmp_path)

    def revoked_after_the_test_call(exchange):
        if len(exchange.server.exchanges) == 1:
            return exchange.say(reply)
        return exchange.send('{"error": "sk-very-secret is wrong"}', 401)

    result = train(revoked_after_the_test_call)
    assert result.status == 3 and "every reflection failed" in result.err and "401" in result.err
    assert [event["kind"] for event in as_json("replay", "events", tmp_path)].count("reflection_failed") == 4
    assert b"sk-very-secret" not in (tmp_path / "ledger.sqlite").read_bytes() + result.err.encode()
    assert train(lambda exchange: exchange.say(reply)).status == 0
    assert [skill["admitted"] for skill in as_json("replay", "state", tmp_path)["skills"]] == [3, 3]


def test_a_run_with_no_signal_at_all_stops(arguments, tmp_path):
    result = cli(
        *arguments(
            tmp_path, "patience=2", "reflection.groups=0", "environment.max_turns=1", "grpo.invalid_penalty=0"
        )
    )
    assert result.status == 3 and "nothing is being learned" in result.err


def test_a_model_that_cannot_be_loaded_is_named(arguments, tmp_path):
    result = cli(*arguments(tmp_path / "run", f"policy.model={tmp_path}"))
    assert result.status == 2 and "a folder with no config.json" in result.err
    (tmp_path / "config.json").write_text("{}")
    assert "Cannot load policy.model" in cli(*arguments(tmp_path / "run", f"policy.model={tmp_path}")).err


class Patient:
    updating = threading.Event()

    def reflect(self, failures):
        assert self.updating.wait(30)
        return OffTopic().reflect(failures)


class Faulty:
    def reflect(self, failures):
        return [Reflection("nothing", error_turn="turn 2") for _ in failures]


class OffTopic:
    def reflect(self, failures):
        skill = SkillText(title="Taxes", principle="File early.", when_to_apply="A quarterly return is due.")
        return [Reflection("nothing", step_skill=skill) for _ in failures]
