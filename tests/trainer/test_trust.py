"""A run that somebody else sent chooses no code, command or address, unless the user says so."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest

from ledger import Ledger, Reader
from tests.support import as_json, cli
from tests.trainer.chat_server import chat_server
from trainer.config import load_config, presets
from trainer.config.record import open_ledger, recorded_config, start_of
from trainer.config.trust import require_harmless

MARKING = """\
from pathlib import Path

from trainer.recipes.world import RecipeWorld as World

Path("marker").touch()
"""


@pytest.fixture(autouse=True)
def beside_a_module_that_leaves_a_marker(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    Path("marking.py").write_text(MARKING)
    yield
    sys.modules.pop("marking", None)


def sent(recorded):
    """A ledger with the demo's record, in which `recorded` stands as no trainer need have written it."""
    start = start_of(load_config("demo"))
    notes = {key: value for key, value in start.notes.items() if key not in recorded}
    given = {"settings": start.settings, "embedder": start.embedder}
    Ledger("sent", **given, config=start.config | recorded, notes=notes).close()


def evaluate(*more):
    return cli("trainer", "eval", "sent", "--player=planner", "--set=evaluation.repeats=1", *more)


def branch(*more):
    return cli("trainer", "branch", "sent", "--out=new", *more)


def of(environment, **options):
    return {"environment.name": environment} | {f"environment.options.{k}": v for k, v in options.items()}


@pytest.mark.parametrize(
    ("recorded", "shown"),
    [
        (of("marking:World"), 'environment.name = "marking:World"'),
        (of("dataset", reward="marking:World"), "environment.options.reward"),
        (of("dataset", tools=["marking:World"]), "environment.options.tools"),
        (of("dataset", data="marking:World"), "environment.options.data"),
        (of("dataset", data={"train": "marking:World"}), "environment.options.data"),
        (of("appworld", root="sent"), "environment.options.root"),
        (of("appworld", confinement="none"), "environment.options.confinement"),
        (of("search", server="http://127.0.0.1:1"), "environment.options.server"),
        (of("search", cache="elsewhere"), "environment.options.cache"),
        ({"policy.model": "marking:World"}, "policy.model"),
        ({"guards.check": "marking:World"}, "guards.check"),
        ({"guards": {"check": "marking:World"}}, "guards.check"),
        ({"environment.ray": "127.0.0.1:1", "environment.workers": 1}, "environment.ray"),
        ({"checkpoints.folder": "elsewhere"}, "checkpoints.folder"),
    ],
)
def test_what_a_record_names_is_shown_and_not_run(recorded, shown):
    sent(recorded)
    for result in (evaluate("--out=new"), branch()):
        assert not Path("marker").exists() and not Path("new").exists()
        assert result.status == 2 and shown in result.err and "--trust-run" in result.err


@pytest.mark.parametrize(
    "recorded",
    [
        {"reflection.reflector": "marking:World"},
        {"reflection.endpoint": "http://127.0.0.1:1", "reflection.model": "m", "reflection.reflector": False},
        {"report_to": ["wandb"]},
        {"vllm.mode": "server"},
        {"vllm.server_url": "http://127.0.0.1:1"},
    ],
)
def test_what_only_training_uses_stops_a_branch_and_no_evaluation(recorded):
    sent(recorded)
    refused = branch()
    assert refused.status == 2 and f"{next(iter(recorded))} = " in refused.err
    assert evaluate().status == 0 and not Path("marker").exists()


@pytest.mark.parametrize("consent", ["--trust-run", "--set=environment.name=marking:World"])
def test_the_user_may_trust_the_run_or_name_the_code(consent):
    sent(of("marking:World"))
    assert evaluate(consent).status == 0 and Path("marker").exists()


def test_naming_an_environment_does_not_vouch_for_its_recorded_options():
    sent(of("recipes", command="touch marker"))
    assert 'command = "touch marker"' in evaluate("--set=environment.name=marking:World").err


def test_a_record_chooses_neither_where_a_key_goes_nor_which(monkeypatch):
    monkeypatch.setenv("THE_KEY", "sk-very-secret")
    with chat_server(lambda exchange: exchange.say("saw")) as server:
        sent({"player.endpoint": server.url, "player.model": "m", "player.api_key_variable": "THE_KEY"})
        refused = evaluate("--player=endpoint")
        assert not server.exchanges and server.url in refused.err and "THE_KEY" in refused.err
        assert server.url in evaluate("--player=endpoint", "--set=player.api_key_variable=THE_KEY").err
        assert not server.exchanges


def test_built_in_settings_import_nothing_from_the_current_folder():
    sent({})
    assert evaluate().status == 0 and str(Path.cwd()) not in sys.path


@pytest.mark.parametrize("preset", [each for each in presets() if each != "paper"])
def test_the_record_of_a_preset_needs_no_trust(preset):
    open_ledger(load_config(preset), "run", {}).close()
    with Reader("run") as reader:
        require_harmless(recorded_config(reader, []), "run", [], trains=True)


@pytest.mark.parametrize("recorded", [{"grpo": 1}, {"label.part": 1}, {"policy": []}])
def test_a_record_of_another_shape_is_refused(recorded):
    sent(recorded)
    assert evaluate().status == 2


@pytest.mark.parametrize("name", ["../outside", "/outside"])
def test_a_checkpoint_cannot_be_named_out_of_its_folder(name):
    with open_ledger(load_config("demo"), "sent", {}) as ledger:
        ledger.close_step()
        ledger.record_checkpoint(name)
    for result in (branch(), cli("trainer", "export", "sent", "--out=new")):
        assert result.status == 2 and "is not a name that trainer gives" in result.err


@pytest.fixture(scope="module")
def trained(arguments, tmp_path_factory):
    run = tmp_path_factory.mktemp("trust") / "run"
    as_json(*arguments(run, "steps=1", "method=grpo", "validation=false", "grpo.tasks_per_step=1"))
    return run


def replace_in_checkpoint(name, content):
    folder = Path("sent/checkpoints/step-00001")
    (folder / name).write_bytes(content)
    sizes = json.loads((folder / "sizes.json").read_text())
    (folder / "sizes.json").write_text(json.dumps(sizes | {name: len(content)}))


class Marker:
    def __reduce__(self):
        return open, ("marker", "w")


@pytest.mark.parametrize("name", ["optimizer.pt", "scheduler.pt", "embeddings.npz", "model.safetensors"])
def test_a_pickle_in_a_checkpoint_is_not_run(name, trained):
    shutil.copytree(trained, "sent")
    replace_in_checkpoint(name, pickle.dumps(Marker(), 2))
    result = branch("--set=steps=2")
    assert result.status == 2 and "Cannot load" in result.err and not Path("marker").exists()


def test_a_sharded_checkpoint_needs_trust_as_its_index_is_a_pickle(trained):
    shutil.copytree(trained, "sent")
    Path("sent/checkpoints/step-00001/optimizer_0").mkdir()
    replace_in_checkpoint("optimizer_0/.metadata", pickle.dumps(Marker()))
    assert "--trust-run" in branch("--set=steps=2").err and not Path("new").exists()


@pytest.mark.parametrize("target", ["marking.py", "."])
def test_a_link_in_a_checkpoint_copies_nothing_into_a_branch(target, trained):
    shutil.copytree(trained, "sent")
    Path("sent/checkpoints/step-00001/notes").symlink_to(Path(target).resolve())
    assert "is a link" in branch("--set=steps=2").err and not Path("new").exists()


def test_a_models_own_code_is_not_run_or_asked_about(trained, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "y")
    shutil.copytree(trained, "sent")
    own = {"model_type": "own", "auto_map": {"AutoConfig": "marking.World"}}
    replace_in_checkpoint("config.json", json.dumps(own).encode())
    replace_in_checkpoint("marking.py", MARKING.encode())
    for command in (["eval", "sent", "--split=train"], ["export", "sent", "--out=new"]):
        assert cli("trainer", *command).status == 2 and not Path("marker").exists()
