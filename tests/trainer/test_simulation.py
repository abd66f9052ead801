"""`trainer simulate`, and the truth that it judges by."""

import json
import subprocess
import sys
from importlib.metadata import packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pytest import approx

from benchmarks import rules as benchmark
from benchmarks.random_worlds import FAMILIES, random_world
from benchmarks.unstored import simulate_unstored
from ledger import Ledger, Reader
from tests.support import as_json, assert_verifies, cli, events
from trainer.config.toml_files import shipped
from trainer.simulation.figures import Ratio, figures, over_seeds
from trainer.simulation.play import simulate
from trainer.simulation.results import RunResult, SimulatedSkill, VerdictHistory
from trainer.simulation.truth import Truth
from trainer.simulation.world import WORLDS, load_world

MINE = """
steps = 24
groups = 4
topics = 2
task_spread = 0
success = 0.5
starting = ["good", "bad"]

[kinds]
good = { effect = 0.4 }
bad = { effect = -0.45 }
"""


@pytest.mark.parametrize("world", shipped(WORLDS))
def test_each_shipped_world_writes_a_ledger_that_verifies(world, tmp_path):
    result = as_json("trainer", "simulate", world, "--set", "steps=3", "--out", tmp_path / "run")
    assert result["simulated"] and sum(kind["skills"] for kind in result["kinds"].values())
    assert len(events(tmp_path / "run", "closed")) == 3
    assert_verifies(tmp_path / "run")


def test_a_world_of_ones_own_shows_what_its_budget_detects(tmp_path):
    (world := tmp_path / "mine.toml").write_text("\ufeff" + MINE, newline="\r\n")
    result = as_json("trainer", "simulate", world, "--seeds", 2)
    assert result["kinds"]["bad"]["statuses"] == {"removed": 4}
    assert (result["kinds"]["good"]["statuses"], result["kinds"]["good"]["detected"]) == ({"active": 4}, 4)
    assert result["figures"]["gain"]["value"] == approx(0.4, abs=1e-3)
    assert result == as_json("trainer", "simulate", world, "--seeds", 2)
    assert cli("trainer", "simulate", world).out.startswith("Simulated: 24 steps of 32 episodes")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["crouded"], "Did you mean 'crowded'"),
        (["useless", "--set", 'starting=["helpful"]'], "no kind 'helpful'"),
        (["useless", "--set", "kinds.useless.effect=0.7"], "outside 0 to 1"),
        (["useless", "--set", "steps=1000000000"], "over the limit"),
        (["useless", "--set", "rules=papr"], "Did you mean 'paper'"),
        (["useless", "--seeds", "0"], "--seeds"),
    ],
)
def test_a_bad_world_is_refused_with_its_cause(arguments, cause):
    result = cli("trainer", "simulate", *arguments)
    assert result.status == 2 and cause in result.err


def test_it_never_adds_to_another_run(tmp_path):
    with Ledger(tmp_path, embedder=None) as ledger:
        head = ledger.head
    refused = cli("trainer", "simulate", "useless", "--set", "steps=1", "--out", tmp_path)
    assert refused.status == 2 and "already holds a run" in refused.err
    with Reader(tmp_path) as reader:
        assert reader.head == head


def required_by(name):
    needs = (Requirement(each) for each in requires(name) or ())
    names = (each.name for each in needs if not each.marker or each.marker.evaluate({"extra": ""}))
    return {canonicalize_name(name)}.union(*map(required_by, names))


def test_it_runs_on_the_base_install():
    base, owners = required_by("skill-ledger"), packages_distributions()
    absent = [module for module, names in owners.items() if base.isdisjoint(map(canonicalize_name, names))]
    assert "torch" in absent
    start = "from trainer.cli import main; sys.exit(main())"
    script = f"import sys; sys.modules |= dict.fromkeys({absent}) | sys.modules; {start}"
    arguments = ["simulate", "useless", "--set", "steps=1", "--json"]
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, *arguments]))["simulated"]


def test_planted_effects_are_what_the_file_says():
    truth = Truth(load_world("borderline"), 0)
    assert truth.success(0, [[]], 1) == approx(0.8, abs=1e-4)
    assert truth.utility("k1", [[]], 0.5, 1) == approx(0.05, abs=1e-4)
    assert truth.success(1, [["k1"]], 1) == truth.success(1, [[]], 1)


def test_effects_fade_and_partners_need_each_other():
    fading = Truth(load_world("fading"), 0).skills["k1"]
    assert [fading.effect(step) / fading.first for step in (0, 20, 50, 80)] == approx([1, 1, 0.5, 0])
    truth = Truth(load_world("interacting", ['starting=["paired", "paired"]']), 0)
    assert truth.utility("k1", [[]], 0.5, 1) == 0 < truth.utility("k1", [["k2"]], 0.5, 1)


def outcome(*skills, gain=0.0):
    return RunResult(list(skills), gain, 1, 0)


def test_error_rates_count_only_skills_that_were_tried():
    idle = SimulatedSkill("idle", "removed", 3, False, True, 0, False, -0.25, 1, 1)
    kept = idle._replace(status="active", utility=0.05, comparisons=5)
    found = figures(
        outcome(idle, kept, kept._replace(evidence=0), idle._replace(ever_harms=True, is_useless=False))
    )
    assert found["false_removal_rate"] == (1, 2) and found["harmful_removed"] == (1, 1)
    assert found["pooled_bias"].value == approx(0)


def test_an_interval_over_seeds_is_students():
    assert over_seeds([Ratio(1, 1), Ratio(2, 1), Ratio(3, 1)])[:2] == approx((2, 4.3027 / 3**0.5), abs=1e-3)


def test_the_benchmark_sums_worlds_before_it_divides_and_finds_the_worst():
    ours = {"a": [outcome(gain=0.3)] * 2, "b": [outcome(gain=0.1)] * 2, "power": [outcome(gain=9)] * 2}
    theirs = {"a": [outcome(gain=0.05)] * 2, "b": [outcome(gain=0.15)] * 2, "power": [outcome()] * 2}
    assert benchmark.ratio(ours, theirs, "gain").value == approx(2)
    assert benchmark.worst(theirs, "gain")["world"] == "b"


def test_the_benchmark_counts_a_skill_that_is_called_late_or_never_as_missed():
    strong = SimulatedSkill("strong", "active", None, False, False, 0.15, True, 0.1, 1, 1)
    run = outcome(
        *(strong._replace(verdicts=VerdictHistory(called_after=each)) for each in (900, 2001, None))
    )
    assert benchmark.called_in_time([run])["value"] == approx(1 / 3)


def test_every_family_of_random_worlds_is_playable():
    assert all(random_world(family, number).steps for family in FAMILIES for number in range(30))


@pytest.mark.parametrize("world", ["mid-episode", "traffic"])
def test_the_benchmark_gets_without_storage_what_a_ledger_gets(world):
    world = load_world(world, ["steps=9", "groups=2"])
    assert simulate_unstored(world, 1) == simulate(world, 1)


def test_no_useless_skill_is_called_though_many_are_benched():
    world = load_world("useless", ["steps=15"])
    skills = [each for seed in range(3) for each in simulate_unstored(world, seed).skills]
    assert sum(each.status == "benched" for each in skills) > 9
    assert not any(each.verdicts.ever_called for each in skills)


def test_a_verdict_is_held_against_the_truth_of_its_own_steps(tmp_path):
    kinds = "[kinds]\nfading = { effect = 0.4, later = 0, change = 6 }"
    keys = 'steps = 14\ngroups = 6\ntopics = 1\ntask_spread = 0\nscore_noise = 0.2\nstarting = ["fading"]'
    (file := tmp_path / "fading.toml").write_text(f"{keys}\n{kinds}")
    calls = simulate_unstored(load_world(str(file)), 0).skills[0].verdicts
    assert (calls.last, calls.ever_called, calls.ever_false, calls.ever_missed) == (
        "undecided",
        True,
        False,
        False,
    )
    assert calls.called_after <= 5 * 48 and 0 < calls.outlived < 8 * 48


def test_traffic_counts_once_its_slow_losses_are_in(tmp_path):
    sets = ["steps=9", "groups=2", "traffic.unreported=0", "traffic.loss_delay=100", "success=0.5"]
    as_json("trainer", "simulate", "traffic", "--out", tmp_path, *(f"--set={each}" for each in sets))
    assert [closed.episodes for closed in events(tmp_path, "closed")] == [0] * 4 + [16] * 5
