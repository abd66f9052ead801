import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from ledger import Halted, LedgerError
from tests.trainer.toy_environment import Toy, wait_until
from trainer.config.environment import EnvironmentConfig
from trainer.environments.pool import EnvironmentFault, EnvironmentPool
from trainer.types import Task

TOY = "tests.trainer.toy_environment:Toy"
here_and_in_workers = pytest.mark.parametrize("workers", [0, 2])


def pool_of(workers, folder=None, episodes_per_worker=256, **settings):
    settings = {"name": TOY, "options": {"folder": str(folder)} if folder else {}} | settings
    return EnvironmentPool(EnvironmentConfig(workers=workers, **settings), episodes_per_worker)


def opened(pool, *ids):
    handles = pool.open([Task(id, "toy") for id in ids])
    wait([handle.opening for handle in handles])
    return handles


def pid_of(handle):
    return json.loads(handle.opening.result().instructions)["pid"]


def step(handle, reply):
    return handle.ask("step", reply).result(60)


def release(handles):
    for handle in handles:
        handle.release()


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
def test_each_handle_keeps_its_own_episode(workers):
    with pool_of(workers) as pool:
        assert [task.id for task in pool.tasks("dev")] == ["dev-0", "dev-1", "dev-2"]
        for ids in ("aabbc", "z", "", "defghij"):
            handles = opened(pool, *ids)
            assert [handle.opening.result().goal for handle in handles] == list(ids)
        step(handles[6], "x")
        long = step(handles[6], "long " * 200_000)
        assert (long.observation.text, step(handles[0], "y").observation.text) == ("j 2", "d 1")
    assert long.action == "long " * 200_000


@here_and_in_workers
def test_environments_are_reused_and_closed_once(workers, tmp_path):
    with pool_of(workers, tmp_path) as pool:
        release(opened(pool, *"aabb"))
        opened(pool, *"ccdd")
    assert len(list(tmp_path.glob("closed-*"))) == 4


def test_workers_play_at_the_same_time_and_keep_groups_together(tmp_path):
    with pool_of(2, tmp_path) as pool:
        handles = opened(pool, *"aabb")
        assert all(
            each.result(60) for each in [handles[0].ask("step", "meet"), handles[2].ask("step", "meet")]
        )
    a, b, c, d = map(pid_of, handles)
    assert a == b != c == d != os.getpid()


def test_a_script_with_torch_plays_a_module_of_the_current_folder_in_light_workers(tmp_path):
    (tmp_path / "mine.py").write_text("from tests.trainer.toy_environment import Toy as World")
    script = tmp_path / "bin" / "train.py"
    script.parent.mkdir()
    script.write_text(
        f"import sys; sys.modules['torch'] = sys; sys.path.append({str(Path(__file__).parents[2])!r})\n"
        "from trainer.environments.pool import EnvironmentConfig, EnvironmentPool\n"
        "for workers in (1, 0):\n"
        "    with EnvironmentPool(EnvironmentConfig(name='mine:World', workers=workers)) as pool:\n"
        "        print(pool.open(pool.tasks('train'))[0].opening.result().instructions)\n"
    )
    output = subprocess.check_output([sys.executable, script], cwd=tmp_path, timeout=60)
    assert [json.loads(line)["torch"] for line in output.splitlines()] == [False, True]


@pytest.mark.parametrize(
    ("workers", "path", "options", "cause"),
    [
        (0, "no_such_module:World", {}, "No module named 'no_such_module'"),
        (0, TOY + "s", {}, "no attribute 'Toys'"),
        (0, "not a path", {}, "module:callable"),
        (2, TOY, {"colour": "red"}, "unexpected keyword argument 'colour'"),
        (0, "builtins:dict", {}, "lacks these methods: tasks, reset, step"),
    ],
)
def test_bad_input_is_refused_with_its_cause(workers, path, options, cause, temp):
    with pytest.raises(LedgerError, match=cause) as caught, pool_of(workers, name=path, options=options):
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
def test_a_fault_names_its_cause_and_the_pool_plays_on(workers, reply, cause, temp):
    with pool_of(workers) as pool:
        handles = opened(pool, *"abcdef")
        with pytest.raises(EnvironmentFault, match=cause) as caught:
            step(handles[4], reply)
        assert not caught.value.blameless
        assert step(handles[0], "fine").observation.text == "a 1"
        assert opened(pool, "again")[0].opening.result().goal == "again"
    assert not list(temp.iterdir())


def test_a_failed_reset_is_a_fault_of_that_handle_alone():
    with pool_of(0) as pool:
        fine, cursed = opened(pool, "a", "cursed")
    assert fine.opening.result().goal == "a"
    assert "no such room" in str(cursed.opening.exception())


def test_an_episode_at_the_turn_limit_may_be_judged_by_numpy(monkeypatch):
    monkeypatch.setattr(Toy, "succeeded", lambda self: np.True_, raising=False)
    with pool_of(0) as pool:
        assert opened(pool, "a")[0].ask("last_step", "x").result().success is True


def test_a_hung_worker_is_ended_and_its_other_episodes_are_not_blamed(tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.environments.workers.GRACE_SECONDS", 0.1)
    with pool_of(1, tmp_path, timeout=1) as pool:
        guilty, bystander = opened(pool, "a", "b")
        hung, waiting = guilty.ask("step", "hang"), bystander.ask("step", "x")
        assert "environment.timeout, 1 s" in str(hung.exception(60))
        assert (hung.exception().blameless, waiting.exception(60).blameless) == (False, True)
        assert not alive(pid_of(guilty))
        assert step(opened(pool, "c")[0], "x").observation.text == "c 1"


def test_a_worker_killed_while_idle_fails_the_next_step():
    with pool_of(1) as pool:
        [handle] = opened(pool, "a")
        os.kill(pid_of(handle), signal.SIGKILL)
        with pytest.raises(EnvironmentFault, match="died"):
            step(handle, "x")


def test_workers_ignore_interrupts_yet_stop_with_their_children():
    with pool_of(1) as pool:
        [handle] = opened(pool, "a")
        os.kill(pid_of(handle), signal.SIGINT)
        os.kill(pid_of(handle), signal.SIGTERM)
        child = int(step(handle, "start a child").action)
        assert alive(child)
    assert not alive(pid_of(handle))
    wait_until(lambda: not alive(child))


def test_a_worn_worker_is_replaced_between_batches_and_its_files_go(temp, capfd):
    with pool_of(1, episodes_per_worker=4) as pool:
        seen, files = [], []
        for _ in range(5):
            handles = opened(pool, "a", "a")
            seen.append(pid_of(handles[0]))
            for handle in handles:
                step(handle, "litter")
            release(handles)
            files.append(len(list(temp.glob("*/*"))))
        assert [alive(pid) for pid in seen] == [False, False, False, False, True]
    assert seen[0] == seen[1] != seen[2] == seen[3]
    assert files == [2, 4, 2, 4, 2]
    assert not list(temp.iterdir())
    printed = capfd.readouterr()
    assert "noise" in printed.err and not printed.out


def test_nothing_outlives_a_killed_parent(tmp_path, temp):
    script = (
        "from tests.trainer.test_pool import pool_of, opened, step\n"
        f"with pool_of(2, {str(tmp_path)!r}) as pool:\n"
        "    handles = opened(pool, *'abc')\n"
        "    list(map(step, handles, ['litter', 'start a child', 'litter']))\n"
        "    step(handles[0], 'hang')\n"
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


def test_ray_actors_play_on_loopback_and_are_replaced_when_they_die_or_hang(tmp_path):
    script = f"from tests.trainer.test_pool import play_on_ray; play_on_ray({str(tmp_path)!r})"
    assert (
        subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], timeout=240)
        == b""
    )


def play_on_ray(folder):
    """In a process of its own, as Ray reads its variables only once."""
    pytest.MonkeyPatch().setattr("trainer.environments.workers.GRACE_SECONDS", 0.1)
    with pool_of(2, folder, ray="local", timeout=3) as pool:
        handles = opened(pool, *"aabb")
        first, _, second, _ = map(pid_of, handles)
        assert first != second and psutil.Process(first).cmdline()[0].startswith("ray::")
        for process in psutil.Process().children(recursive=True):
            listening = [each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"]
            assert all(address.endswith("127.0.0.1") for address in listening)
        hung = handles[2].ask("step", "hang")
        with pytest.raises(EnvironmentFault, match="actor died"):
            step(handles[0], "die")
        with pytest.raises(EnvironmentFault, match="no answer"):
            hung.result(60)
        wait_until(lambda: not alive(second))
        assert step(opened(pool, "c")[0], "x").observation.text == "c 1"
