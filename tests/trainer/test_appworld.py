"""A server takes seconds to start, so the tests share one and end it as seldom as they can."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import product
from pathlib import Path

import psutil
import pytest

from ledger import LedgerError
from ledger.common import console
from tests.support import cli
from tests.trainer.chat_server import chat_server
from trainer.environments.appworld import AppWorld
from trainer.environments.appworld.install import add_install_command
from trainer.environments.appworld.react import PromptTemplate, read_code
from trainer.environments.appworld.root import REQUIREMENTS, Root
from trainer.environments.appworld.sandbox import sandbox_command
from trainer.environments.appworld.serve import clip
from trainer.environments.appworld.server import SCRIPT, ServerFault
from trainer.types import Task

INSTALLED = Root(Path(__file__).parents[2] / ".venv" / "appworld")
SEEDS, TOOLS, ASK = (Task(name, "appworld") for name in ("note_1", "note_2", "ask_1"))
ANSWER = "heron-52"
FINISH = "apis.supervisor.complete_task()"
UNSTOPPABLE = "sum(range(10**15))"
unconfined = partial(AppWorld, confinement="none")


def say(code):
    return f"Here goes.\n```python\n{code}\n```"


def write_note(title):
    return (
        "password = apis.supervisor.show_account_passwords()[0]['password']\n"
        "token = apis.simple_note.login(username='ines@example.com', password=password)['access_token']\n"
        f"apis.simple_note.create_note(title={title!r}, content='-', access_token=token)"
    )


def run(world, code):
    return world.step(say(code)).observation.text


def servers():
    found = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if child.name() != "bwrap" and any(
                word.endswith("appworld/serve.py") for word in child.cmdline()
            ):
                found.append(child)
    return found


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def family(world):
    """The processes of its own server, which is the last of them."""
    outermost = psutil.Process(world._server._process.pid)
    return [outermost, *outermost.children(recursive=True)]


def own_server(world):
    return family(world)[-1]


@contextmanager
def trainer_to_kill(program, temporary):
    variables = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, env=variables) as trainer:
        try:
            yield trainer
        finally:
            trainer.kill()


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    if not INSTALLED.is_built():
        pytest.skip("AppWorld is not installed in .venv; `make setup` does that")
    root = Root(tmp_path_factory.mktemp("appworld"))
    root.venv.symlink_to(INSTALLED.venv)
    builder = Path(__file__).with_name("appworld_tasks.py")
    subprocess.run(
        [root.python, "-P", builder], env={**os.environ, "APPWORLD_ROOT": str(root.path)}, check=True
    )
    (root.path / ".env").write_text("DOTENV_API_KEY=key-from-a-file\n")
    return root.path


@pytest.fixture
def hollow(tmp_path):
    """Looks installed, but its Python fails at once."""
    root = Root(tmp_path / "a root")
    script(root.python, "echo 'ImportError: no luck' >&2; exit 7")
    root.stamp.write_text(REQUIREMENTS.read_text())
    for part in ("api_docs", "base_dbs", "datasets", "tasks/a1_1", "tasks/a1_2", "tasks/b2_1"):
        (root.data / part).mkdir(parents=True)
    return root


class TestOnOneServer:
    @pytest.fixture(scope="class")
    @staticmethod
    def world(root):
        with pytest.MonkeyPatch.context() as patch, closing(AppWorld(root=root, code_seconds=2)) as world:
            patch.setenv("OPENAI_API_KEY", "key-from-the-trainer")
            yield world

    def test_a_task_is_won(self, world):
        opening = world.reset(SEEDS)
        assert opening.goal == "Start a note called Seeds."
        assert "Ines Varga" in opening.instructions and '"name": "simple_note"' in opening.instructions
        working = world.step(say(write_note("Seeds")))
        assert (working.valid, working.done, working.success) == (True, False, False)
        assert working.action == f"```python\n{write_note('Seeds')}\n```"
        last = world.step(say(FINISH))
        assert (last.done, last.success) == (True, True)

    def test_a_task_is_lost_by_the_wrong_deed(self, world):
        world.reset(TOOLS)
        last = world.step(say(f"{write_note('Seeds')}\n{FINISH}"))
        assert (last.done, last.success) == (True, False)

    @pytest.mark.parametrize("answer", [ANSWER, "stork"])
    def test_an_answer_is_judged_and_never_revealed(self, world, answer):
        world.reset(ASK)
        last = world.step(say(f"apis.supervisor.complete_task(answer={answer!r})"))
        assert (last.done, last.success) == (True, answer == ANSWER)
        assert ANSWER not in repr(last.observation)

    def test_an_unfinished_episode_is_judged_by_its_state(self, world):
        world.reset(SEEDS)
        assert not world.succeeded()
        assert not world.step(say(write_note("Seeds"))).done
        assert world.succeeded()

    def test_the_server_is_reused_and_keeps_nothing_of_an_episode(self, world):
        world.reset(SEEDS)
        server = own_server(world)
        run(world, write_note("Seeds"))
        assert run(world, "print(password)") == ANSWER
        assert world.succeeded()
        world.reset(SEEDS)
        assert "NameError" in run(world, "print(password)")
        assert not world.succeeded()
        world.reset(ASK)
        assert own_server(world) == server
        found = run(
            world, "import pathlib\nprint([each.name for each in pathlib.Path().glob('[de]*/**/tasks/*')])"
        )
        assert json.loads(found) == [ASK.id] * 2

    def test_a_reply_without_code_is_invalid(self, world):
        world.reset(SEEDS)
        turn = world.step(FINISH)
        assert (turn.valid, turn.done) == (False, False)

    @pytest.mark.parametrize(
        ("code", "seen"),
        [
            ("1 / 0", "ZeroDivisionError"),
            ("print(", "Syntax error"),
            ("while True: pass", "timed out after 2 seconds"),
            ("raise KeyboardInterrupt", "KeyboardInterrupt"),
            ("raise OSError('mine')", "OSError: mine"),
            ("raise SystemExit", "Execution failed"),
            ("import os\nos._exit(1)", "not allowed"),
            ("print('\\ud83d')", "\\ud83d"),
            ("print(len(bytes(3 * 2**30)))", "MemoryError"),
            ("apis.simple_note.login(username='ines@example.com', password='x')", "401"),
        ],
    )
    def test_bad_code_is_an_observation(self, world, code, seen):
        world.reset(SEEDS)
        turn = world.step(say(code))
        assert seen in turn.observation.text
        assert (turn.valid, turn.done) == (True, False)
        assert world.step(say(f"{write_note('Seeds')}\n{FINISH}")).success

    def test_only_an_output_longer_than_any_list_of_apis_is_clipped(self, world):
        world.reset(SEEDS)
        for app in json.loads(run(world, "print(apis.api_docs.show_app_descriptions())")):
            assert json.loads(
                run(world, f"print(apis.api_docs.show_api_descriptions(app_name={app['name']!r}))")
            )
        assert 11_900 < len(run(world, "print('x' * 10**6)")) <= 12_000

    def test_the_code_finds_no_key_in_its_environment(self, world):
        world.reset(SEEDS)
        variables = run(world, "import os\nprint(dict(os.environ))")
        assert "APPWORLD_ROOT" in variables and "key-from" not in variables

    def test_the_code_can_read_neither_the_users_files_nor_the_answers(self, world, root, tmp_path):
        (tmp_path / "diary").write_text("Dear diary")
        answer = root / "data" / "tasks" / ASK.id / "ground_truth" / "answer.json"
        assert ANSWER in answer.read_text()
        world.reset(ASK)
        assert not world.succeeded()  # which gives the answers to the judge alone
        for file in (tmp_path / "diary", root / ".env", answer, answer.relative_to(root)):
            assert "FileNotFoundError" in run(
                world, f"import pathlib\nprint(pathlib.Path('{file}').read_text())"
            )
        assert (
            run(world, "import pathlib\nprint(list(map(str, pathlib.Path().rglob('ground_truth'))))") == "[]"
        )

    def test_it_opens_no_port(self, world):
        world.reset(SEEDS)
        assert not own_server(world).net_connections()

    def test_it_outlasts_a_schedulers_signals(self, world):
        world.reset(SEEDS)
        for process, number in product(family(world), (signal.SIGINT, signal.SIGTERM)):
            process.send_signal(number)
        time.sleep(0.5)
        assert run(world, "print(6 * 7)") == "42"

    def test_code_that_cannot_be_stopped_loses_the_task_and_the_server(self, world):
        world.reset(SEEDS)
        server, lost = own_server(world), world.step(say(UNSTOPPABLE))
        assert (lost.done, lost.success) == (True, False)
        assert "time limit" in lost.observation.text and not is_running(server)

    def test_an_evaluation_reports_a_failed_judge_without_the_answer(self, root, tmp_path):
        def script(exchange):
            exchange.say(say(f"{write_note('Seeds')}\n{FINISH}"))

        with chat_server(script) as server:
            keys = [
                f"player.endpoint={server.url}",
                f"environment.options.root={root}",
                "environment.workers=0",
            ]
            keys += ["environment.options.code_seconds=2"]  # as above, so that the same judge serves
            keys += ["environment.retries=0", "grpo.tasks_per_step=1", "grpo.group_size=2"]
            given = ["appworld", "--out", tmp_path, "--player=endpoint", "--split=train", "--json"]
            evaluated = json.loads(cli("trainer", "eval", *given, *(f"--set={key}" for key in keys)).out)
        [score], [(task, problem)] = evaluated["scores"], evaluated["problems"].items()
        assert (score["overall"]["won"], score["overall"]["played"], score["scenario_success"]) == (1, 3, 0)
        assert list(score["families"]) == ["appworld"]
        assert task == "broken_1" and "failed at judge: KeyError" in problem and ANSWER not in problem


def test_a_server_is_replaced_when_worn_or_dead(hollow):
    script(hollow.python, f'exec {sys.executable} {Path(__file__).with_name("appworld_stand_in.py")} "$@"')
    with closing(unconfined(root=hollow.path, episodes_per_server=2)) as world:
        assert not servers()
        world.reset(SEEDS)
        [first] = servers()
        world.reset(SEEDS)
        assert servers() == [first]

        world.reset(SEEDS)
        [second] = servers()
        assert not first.is_running()
        scratch = Path(second.cwd())
        second.kill()
        with pytest.raises(ServerFault, match=r"died before it answered execute \(signal 9"):
            world.step(say(FINISH))
        assert not scratch.exists()

        world.reset(SEEDS)
        assert len(servers()) == 1


def test_a_killed_trainer_leaves_nothing_of_a_confined_server_that_is_busy(root, tmp_path):
    program = f"""
from trainer.config.environment import EnvironmentConfig
from trainer.environments.pool import EnvironmentPool

with EnvironmentPool(EnvironmentConfig(name="appworld", options=dict(root={str(root)!r}), workers=1)) as pool:
    [handle] = pool.open(pool.tasks("train")[:1])
    print(handle.opening.result().goal, flush=True)
    handle.ask("step", {say(UNSTOPPABLE)!r}).result()
"""
    with trainer_to_kill(program, tmp_path) as trainer:
        assert trainer.stdout.readline() == b"Start a note called Seeds.\n"
        [server], processes = servers(), psutil.Process(trainer.pid).children(recursive=True)
        spent = server.cpu_times().user
        eventually(lambda: server.cpu_times().user > spent + 0.2)
    eventually(lambda: not any(map(is_running, processes)) and not list(tmp_path.iterdir()))


def test_an_unconfined_server_without_a_parent_removes_its_own_folder(root, tmp_path):
    program = f"""
from trainer.environments.appworld import AppWorld

world = AppWorld(root={str(root)!r}, confinement="none")
world.reset(world.tasks("train")[0])
"""
    with trainer_to_kill(program, tmp_path):
        eventually(lambda: any(server.cpu_times().user > 0.3 for server in servers()))
        [server] = servers()
        assert Path(server.cwd()).parent == tmp_path
    eventually(lambda: not is_running(server))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("is_confined", [False, True])
def test_a_sandbox_hides_the_home_folder_and_the_network_and_takes_no_writes(
    is_confined, root, tmp_path, monkeypatch
):
    """Plain Python, with none of AppWorld's own guards. Unconfined, all of it succeeds."""
    (tmp_path / "diary").write_text("Dear diary")
    for name in ("HOME", "LD_LIBRARY_PATH"):
        monkeypatch.setenv(name, str(tmp_path))
    sandbox = sandbox_command(Root(root), SCRIPT) * is_confined
    with socket.create_server(("127.0.0.1", 0)) as listener:
        deeds = [
            "pass",
            f"open('{tmp_path}/diary')",
            f"open('{root}/data/tasks/ask_1/ground_truth/answer.json')",
            f"open('{root}/data/api_docs/new', 'w')",
            f"open('/proc/{os.getpid()}/cmdline')",
            f"import socket; socket.create_connection({listener.getsockname()})",
        ]
        tries = [subprocess.run([*sandbox, Root(root).python, "-S", "-c", deed]) for deed in deeds]
    assert [each.returncode for each in tries] == [0, *[is_confined] * 5]


@pytest.mark.parametrize(
    ("bubblewrap", "cause"),
    [(None, "is not installed"), ("echo 'No permissions.' >&2; exit 1", "here: No permissions.")],
)
def test_without_bubblewrap_it_is_refused_unless_the_user_opts_out(
    bubblewrap, cause, hollow, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    if bubblewrap:
        script(tmp_path / "bin" / "bwrap", bubblewrap)
    (hollow.data / "datasets" / "train.txt").write_text("a1_1")
    keys = [f"--set=environment.options.root={hollow.path}", "--set=environment.workers=0"]
    refused = cli(
        "trainer", "eval", "appworld", "--out", tmp_path / "run", "--split=train", "--set=vllm=false", *keys
    )
    assert refused.status == 2 and cause in refused.err and 'confinement to "none"' in refused.err
    assert not (tmp_path / "run").exists() and unconfined(root=hollow.path).tasks("train")


def test_a_server_that_cannot_start_says_why(hollow):
    with pytest.raises(ServerFault, match=r"start \(exit status 7\)\. ImportError: no luck"):
        unconfined(root=hollow.path).reset(SEEDS)


def test_a_silent_server_raises_and_is_stopped(hollow):
    script(hollow.python, "sleep 60")
    with pytest.raises(ServerFault, match=r"no answer in 1\.1 s"):
        unconfined(root=hollow.path, code_seconds=1, answer_seconds=0.1).reset(SEEDS)
    assert not servers()


def test_tasks_share_a_family_and_name_their_scenario(hollow, monkeypatch):
    (hollow.data / "datasets" / "dev.txt").write_text("a1_1\na1_2:tagged\n\nb2_1")
    monkeypatch.setenv("APPWORLD_ROOT", str(hollow.path))
    expected = [
        Task("a1_1", "appworld", "a1"),
        Task("a1_2", "appworld", "a1"),
        Task("b2_1", "appworld", "b2"),
    ]
    assert unconfined().tasks("dev") == expected


@pytest.mark.parametrize(
    ("split", "lines", "message"),
    [
        ("devv", "a1_1", "no split 'devv'; it has dev. Did you mean 'dev'"),
        ("dev", "\n", "dev.txt lists no tasks"),
        ("dev", "a1_1\n../a1_1", "dev.txt, line 2: '../a1_1' is not a task id"),
        ("dev", "a1_3", "dev.txt, line 1: there is no task 'a1_3'"),
    ],
)
def test_a_bad_split_is_refused(hollow, split, lines, message):
    (hollow.data / "datasets" / "dev.txt").write_text(lines)
    with pytest.raises(LedgerError, match=message):
        unconfined(root=hollow.path).tasks(split)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: root.stamp.unlink(), "not installed"),
        (lambda root: root.stamp.write_text("appworld==0.1.2"), "out of date"),
        (lambda root: (root.data / "base_dbs").rmdir(), "data is not in"),
    ],
)
def test_a_missing_install_names_the_command(hollow, spoil, message):
    spoil(hollow)
    with pytest.raises(LedgerError, match=f"{message}.* Run: trainer install-appworld --root '.*/a root'"):
        unconfined(root=hollow.path)


@pytest.mark.parametrize("goal", ["{{ input_str }}", "{{ instruction }}\n"])
def test_a_prompt_is_filled_in_and_leaves_the_task_line_to_the_trainer(tmp_path, goal):
    file = tmp_path / "react.txt"
    file.write_text("Task: a sample\n{{ app_descriptions }}\nI am {{ main_user.email }}.\nTask: " + goal)
    text = PromptTemplate(file).instructions("Pay <Bo> {{ 5 }}. ", {"email": "a@b.c"}, {"bank": "Pays."})
    assert text == 'Task: a sample\n[\n {\n  "name": "bank",\n  "description": "Pays."\n }\n]\nI am a@b.c.'


@pytest.mark.parametrize(
    ("text", "message"),
    [("Hello\n{% if %}", "react.txt, line 2"), ("{{ playbook }}", "react.txt: 'playbook'")],
)
def test_the_official_prompt_is_found_and_checked(hollow, text, message):
    official = hollow.path / "experiments" / "prompts" / "react.txt"
    official.parent.mkdir(parents=True)
    official.write_text(text)
    with pytest.raises(LedgerError, match=message):
        unconfined(root=hollow.path)
    with pytest.raises(LedgerError, match=r"mine\.txt: .*No such file"):
        unconfined(root=hollow.path, prompt=hollow.path / "mine.txt")


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("So.\n```python\na = 1\nb = 2\n```\nThen\n```python\nc = 3\n```", "a = 1\nb = 2"),
        ("  ```python \n  if a:\n      b()\n  ```", "if a:\n    b()"),
        ("```python\nprint(1)", "print(1)"),
        ("<think>```python\ndraft()\n```</think>\n```python\na = 1\n```", "a = 1"),
        ("Perhaps\n```python\ndraft()\n</think>\n```python\na = 1\n```", "a = 1"),
        ("<think>```python\ndraft()\n```</think>", ""),
        ("```python\n\n```", ""),
        ("```\nprint(1)\n```", ""),
    ],
)
def test_the_first_python_block_is_the_action(reply, code):
    assert read_code(reply) == code


def test_a_clip_keeps_both_ends_within_its_bytes():
    assert clip("é" * 100, 200) == "é" * 100
    clipped = clip(f"start{'€' * 100}end", 200)
    assert clipped.startswith("start€") and clipped.endswith("€end") and "308 bytes" in clipped
    assert len(clipped.encode()) <= 200


def install(root, *flags):
    parser = console.Parser("trainer")
    add_install_command(parser.add_subparsers())
    return console.run(parser, ["install-appworld", "--root", str(root.path), *flags])


def test_a_failed_build_is_not_taken_as_built(hollow, monkeypatch, capsys):
    hollow.python.rename(failing := hollow.path / "failing")
    script(maker := hollow.path / "python", f'cp "{failing}" "{hollow.python}"')
    monkeypatch.setattr(sys, "executable", str(maker))
    assert install(hollow) == 3
    assert "Cannot install AppWorld from the package index" in capsys.readouterr().err
    assert hollow.python.exists() and not hollow.is_built()


def test_data_is_downloaded_once_and_only_kept_whole(hollow, capsys):
    command = hollow.venv / "bin" / "appworld"
    hollow.data.rename(hollow.path / "remote")
    assert install(hollow, "--no-data", "--json") == 0
    assert json.loads(capsys.readouterr().out)["data"] is None

    script(command, 'mkdir -p "$4/data/tasks"; echo "Status code: 403"')
    assert install(hollow) == 3
    assert "Status code: 403" in capsys.readouterr().err
    assert not hollow.data.exists() and not list(hollow.path.glob("download-*"))

    script(command, f'mv "{hollow.path}/remote" "$4/data"')
    assert install(hollow) == install(hollow) == 0
    assert hollow.has_data()


def test_an_unknown_home_folder_is_refused():
    refused = cli("trainer", "install-appworld", "--root", "~no-such-user/appworld")
    assert refused.status == 2 and "home folder that is not known" in refused.err


def test_a_users_own_data_folder_is_never_replaced(hollow, capsys):
    (hollow.data / "base_dbs").rmdir()
    assert install(hollow) == 2
    assert "Move it away first" in capsys.readouterr().err
    assert (hollow.data / "tasks" / "a1_1").exists()
