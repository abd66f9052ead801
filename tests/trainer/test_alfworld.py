import json
import sys
import tarfile
from collections import Counter
from pathlib import Path

import psutil
import pytest

from ledger import LedgerError
from trainer.environments.alfworld import NO_ACTION, ALFWorld, read_action
from trainer.environments.pool import EnvironmentPool

pytest.importorskip("textworld")

ARCHIVE = Path(__file__).parents[3] / "shared" / "data" / "alfworld.tar.xz"
PATH = "trainer.environments.alfworld:ALFWorld"
SMALL_GAME = "look_at_obj_in_light-Book-None-DeskLamp-302"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    if not ARCHIVE.exists():
        pytest.skip("ALFWorld's games are in the shared folder, which is absent")
    folder = tmp_path_factory.mktemp("games")
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(
            folder, (member for member in archive if "/valid_train/" in member.name), filter="data"
        )
    return folder / "alfworld"


@pytest.fixture(scope="module")
def task(data):
    return next(task for task in ALFWorld(data).tasks("valid_train") if SMALL_GAME in task.id)


def say(command):
    return f"<think>Onwards.</think><action>{command}</action>"


def official_games(data, split):
    from alfworld.agents.environment.alfred_tw_env import AlfredTWEnv

    loader = AlfredTWEnv(
        {
            "env": {"goal_desc_human_anns_prob": 0, "task_types": [1, 2, 3, 4, 5, 6]},
            "dataset": {"data_path": str(data / "json_2.1.1" / split), "num_train_games": -1},
        }
    )
    return sorted(Path(game).relative_to(data) for game in loader.game_files)


def test_tasks_are_the_official_loaders_in_order(data, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(data))
    tasks = ALFWorld().tasks("valid_train")
    assert [Path(task.id) for task in tasks] == official_games(data, "valid_train")
    assert len(tasks) == 200
    families = Counter(task.family for task in tasks)
    assert families.keys() == {"pick", "clean", "cool", "look", "heat", "pick2"}
    assert families["pick2"] == sum("pick_two" in task.id for task in tasks)


def test_games_that_the_official_loader_skips_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path))
    simple, solvable = {"task_type": "pick_and_place_simple"}, {"solvable": True}
    for name, record, game in [
        ("good", simple, solvable),
        ("AppleSliced", simple, solvable),
        ("movable", simple, solvable),
        ("other-type", {"task_type": "juggle"}, solvable),
        ("unsolvable", simple, {"solvable": False}),
        ("unchecked", simple, {}),
        ("no-game", simple, None),
        ("no-record", None, solvable),
    ]:
        trial = tmp_path / "json_2.1.1" / "train" / name / "trial"
        trial.mkdir(parents=True)
        for file, content in [("traj_data.json", record), ("game.tw-pddl", game)]:
            if content is not None:
                (trial / file).write_text(json.dumps(content))
    ids = [task.id for task in ALFWorld().tasks("train")]
    assert ids == ["json_2.1.1/train/good/trial/game.tw-pddl"]
    assert [Path(id) for id in ids] == official_games(tmp_path, "train")


def test_errors_name_the_fix(tmp_path, monkeypatch):
    with pytest.raises(LedgerError, match=r"no ALFWorld games.*alfworld-download"):
        ALFWorld(tmp_path)
    for split in ("valid_seen", "valid_unseen"):
        (tmp_path / "json_2.1.1" / split).mkdir(parents=True)
    with pytest.raises(
        LedgerError, match=r"no split 'train'; it has valid_seen, valid_unseen.*alfworld-download"
    ):
        ALFWorld(tmp_path).tasks("train")
    with pytest.raises(LedgerError, match="no playable games"):
        ALFWorld(tmp_path).tasks("valid_seen")
    monkeypatch.setitem(sys.modules, "alfworld", None)
    with pytest.raises(LedgerError, match=r"skill-ledger\[alfworld\]"):
        ALFWorld(tmp_path)


@pytest.mark.parametrize(
    ("reply", "action", "valid"),
    [
        ("<think>hm</think>\n<action> Go to\ndesk 1 </action> Done.", "go to desk 1", True),
        ("<think>not <action>look</action></think><action>inventory</action>", "inventory", True),
        ("<action>look</action>", "look", False),
        ("<think>hm <action>look</action>", "look", False),
        ("<action>look</action><think>hm</think>", "look", False),
        ("<think>hm</think><action>look", NO_ACTION, False),
        ("<think>hm</think><action> </action>", NO_ACTION, False),
        ("look", NO_ACTION, False),
        (say("x" * 5000), "x" * 100, True),
    ],
    ids=range(9),
)
def test_reading_a_reply(reply, action, valid):
    assert read_action(reply) == (action, valid)


def test_the_planners_walkthrough_wins(data, task, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(data))
    monkeypatch.setattr(sys, "argv", sys.argv)  # The engine replaces it.
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld import EnvInfos
    from textworld.envs import PddlEnv

    planner = AlfredDemangler(PddlEnv(EnvInfos(extras=["walkthrough"])))
    planner.load(str(data / task.id))
    walkthrough = planner.reset()["extra.walkthrough"]

    with EnvironmentPool(PATH, {"data": str(data)}, 1) as pool:
        [opening] = pool.reset([task])
        replies = [say("fly to the moon"), "look", *map(say, walkthrough)]
        inadmissible, malformed, *middle, last = (pool.step({0: reply})[0] for reply in replies)

    assert opening.goal == "look at book under the desklamp."
    assert opening.observation.text.startswith("You are in the middle of a room.")
    assert "task" not in opening.observation.text
    assert walkthrough[0] in opening.observation.cue and "help" not in opening.observation.cue
    assert (inadmissible.valid, inadmissible.observation.text) == (True, "Nothing happens.")
    assert (malformed.valid, malformed.observation.text) == (False, "Nothing happens.")
    assert not any(transition.done or transition.success for transition in middle)
    assert last.done and last.success and last.valid


@pytest.mark.skipif(sys.platform != "linux", reason="reads the worker's memory maps")
def test_a_worker_holds_one_copy_of_the_planner_and_gives_it_back(data, task):
    others, workers = set(psutil.Process().children()), []
    with EnvironmentPool(PATH, {"data": str(data)}, 1, episodes_per_worker=2) as pool:
        for _ in range(3):
            pool.reset([task])
            [worker] = set(psutil.Process().children()) - others
            workers.append(worker)
            mapped = [region.path for region in worker.memory_maps()]
            assert sum("libdownward" in path for path in mapped) == 1
            assert not any("libtorch" in path for path in mapped)
    assert workers[0] == workers[1] != workers[2]
    assert not any(worker.is_running() for worker in workers)
