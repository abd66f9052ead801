import json
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from ledger import Halted, LedgerError
from tests.trainer.toy_environment import wait_until
from trainer.environments.pool import EnvironmentPool
from trainer.types import Task

TOY = "tests.trainer.toy_environment:Toy"
here_and_in_workers = pytest.mark.parametrize("workers", [0, 2])


def tasks(*ids):
    return [Task(id, "toy") for id in ids]


def processes(openings):
    return [json.loads(opening.instructions) for opening in openings]


def alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture
def temp(tmp_path, monkeypatch):
    folder = tmp_path / "temp"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


@here_and_in_workers
def test_each_slot_keeps_its_own_episode(workers):
    with EnvironmentPool(TOY, {}, workers) as pool:
        assert [task.id for task in pool.tasks("dev")] == ["dev-0", "dev-1", "dev-2"]
        for ids in ("aabbc", "z", "", "defghij"):
            assert [opening.goal for opening in pool.reset(tasks(*ids))] == list(ids)
        pool.step({6: "x", 1: "x"})
        transitions = pool.step({6: "long " * 200_000, 0: "y", 1: "z"})
    assert {slot: t.observation.text for slot, t in transitions.items()} == {6: "j 2", 0: "d 1", 1: "e 2"}
    assert transitions[6].action == "long " * 200_000


@here_and_in_workers
def test_environments_are_reused_and_closed_once(workers, tmp_path):
    with EnvironmentPool(TOY, {"folder": str(tmp_path)}, workers) as pool:
        pool.reset(tasks(*"aabb"))
        pool.reset(tasks(*"ccdd"))
    assert len(list(tmp_path.glob("closed-*"))) == 4


def test_workers_play_at_the_same_time_and_keep_groups_together(tmp_path):
    with EnvironmentPool(TOY, {"folder": str(tmp_path)}, 2) as pool:
        a, b, c, d = (process["pid"] for process in processes(pool.reset(tasks(*"aabb"))))
        pool.step({0: "meet", 2: "meet"})
    assert a == b != c == d != os.getpid()


def test_a_script_with_torch_plays_a_module_of_the_current_folder_in_light_workers(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.trainer.toy_environment import Toy as World")
    script = tmp_path / "bin" / "train.py"
    script.parent.mkdir()
    script.write_text(
        f"import sys; sys.modules['torch'] = sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
        "from trainer.environments.pool import EnvironmentPool\n"
        "for workers in (1, 0):\n"
        "    with EnvironmentPool('mine:World', {}, workers) as pool:\n"
        "        print(pool.reset(pool.tasks('train'))[0].instructions)\n"
    )
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, timeout=60)
    assert [json.loads(line)["torch"] for line in output.splitlines()] == [False, True]


@here_and_in_workers
@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("no_such_module:World", {}, "No module named 'no_such_module'"),
        (TOY + "s", {}, "no attribute 'Toys'"),
        ("not a path", {}, "module:callable"),
        (TOY, {"colour": "red"}, "unexpected keyword argument 'colour'"),
        ("builtins:dict", {}, "lacks these methods: tasks, reset, step"),
    ],
)
def test_bad_input_is_refused_with_its_cause(workers, path, options, cause, temp):
    with pytest.raises(LedgerError, match=cause) as caught, EnvironmentPool(path, options, workers):
        pass
    assert not isinstance(caught.value, Halted)
    assert not list(temp.iterdir())


@pytest.mark.parametrize(
    ("workers", "reply", "cause"),
    [
        (0, "raise", "ValueError: the floor gave way .*toy_environment.py"),
        (0, "exit", "SystemExit: bored"),
        (0, "nothing", "returned NoneType"),
        (0, "plain text", "Transition, argument 2: Input should be .* Observation.*toy_environment.py"),
        (2, "raise", "ValueError: the floor gave way"),
        (2, "die", "died .signal 9"),
        (2, "fork and die", "died .exit status 7"),
    ],
)
def test_a_fault_halts_and_names_the_task(workers, reply, cause, temp):
    with EnvironmentPool(TOY, {}, workers) as pool:
        pool.reset(tasks("a", "b", "c", "d", "guilty", "f"))
        with pytest.raises(Halted, match=f"step the task 'guilty'.*{cause}"):
            pool.step(dict.fromkeys(range(6), "fine") | {4: reply})
        assert not list(temp.iterdir())
        assert pool.reset(tasks("again"))[0].goal == "again"


def test_a_failed_reset_halts():
    with EnvironmentPool(TOY, {}, 0) as pool, pytest.raises(Halted, match=r"reset the task 'cursed'.*room"):
        pool.reset(tasks("a", "cursed"))


def test_a_worker_killed_while_idle_halts_the_next_step():
    with EnvironmentPool(TOY, {}, 1) as pool:
        pid = processes(pool.reset(tasks("a")))[0]["pid"]
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: not alive(pid))
        with pytest.raises(Halted, match=r"'a'.*died"):
            pool.step({0: "x"})


def test_workers_ignore_interrupts_yet_stop_with_their_children():
    with EnvironmentPool(TOY, {}, 1) as pool:
        pid = processes(pool.reset(tasks("a")))[0]["pid"]
        os.kill(pid, signal.SIGINT)
        os.kill(pid, signal.SIGTERM)
        child = int(pool.step({0: "start a child"})[0].action)
        assert alive(child)
    assert not alive(pid)
    wait_until(lambda: not alive(child))


def test_a_worn_worker_is_replaced_between_batches_and_its_files_go(temp, capfd):
    with EnvironmentPool(TOY, {}, 1, episodes_per_worker=4) as pool:
        seen, files = [], []
        for _ in range(5):
            seen.append(processes(pool.reset(tasks("a", "a")))[0]["pid"])
            pool.step({0: "litter", 1: "litter"})
            files.append(len(list(temp.glob("*/*"))))
        assert [alive(pid) for pid in seen] == [False, False, False, False, True]
    assert seen[0] == seen[1] != seen[2] == seen[3]
    assert files == [2, 4, 2, 4, 2]
    assert not list(temp.iterdir())
    printed = capfd.readouterr()
    assert "noise" in printed.err and not printed.out


def test_nothing_outlives_a_killed_parent(tmp_path, temp):
    script = (
        "from trainer.environments.pool import EnvironmentPool\n"
        f"with EnvironmentPool({TOY!r}, {{'folder': {str(tmp_path)!r}}}, 2) as pool:\n"
        "    pool.reset(pool.tasks('train'))\n"
        "    pool.step({0: 'litter', 1: 'start a child', 2: 'litter'})\n"
        "    pool.step({0: 'hang'})\n"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as parent:
        try:
            wait_until((tmp_path / "hanging").exists)
            offspring = psutil.Process(parent.pid).children(recursive=True)
            assert len(offspring) == 3 and len(list(temp.glob("*/*"))) == 2
        finally:
            parent.kill()
    wait_until(lambda: not any(alive(process.pid) for process in offspring))
    assert not list(temp.iterdir())
