"""The examples in the docs run, their links lead somewhere, and the install that they give is whole."""

import re
import tomllib

import pytest

from tests.support import ROOT, as_json, write_story
from trainer.config import Config, load_config
from trainer.simulation.world import World

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def undocumented(model):
    schema, docs = model.model_json_schema(), "".join(page.read_text() for page in PAGES)
    keys = [key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())]
    return [key for key in keys if not re.search(rf"[`.\[]{key}[`.\]]", docs)]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_format_example_arrives_at_the_head(capsys):
    head = write_story("runs/demo")
    exec(example("format.md", "python"), {})
    assert capsys.readouterr().out.strip() == head


def test_the_example_world_is_played_and_every_key_is_documented(tmp_path):
    (tmp_path / "mine.toml").write_text(example("simulate.md", "toml"))
    kinds = as_json("trainer", "simulate", "mine.toml", "--set", "steps=2")["kinds"]
    assert kinds.keys() == {"good", "idle", "bad"}
    assert undocumented(World) == []


def test_the_example_config_loads_and_every_key_is_documented(tmp_path):
    (tmp_path / "run.toml").write_text(example("training.md", "toml"))
    assert load_config("run.toml").validation.splits == ["valid_seen"]
    assert undocumented(Config) == []


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_index_leads_to_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs" / "README.md").read_text()))
    assert {page.name for page in PAGES} - linked == {"README.md"}


def test_every_equation_leads_to_a_function_that_exists():
    page = (ROOT / "docs" / "architecture.md").read_text()
    assert re.findall(r"^\| (\d+) \|.*\.py\)", page, re.MULTILINE) == [str(n) for n in range(1, 13)]
    for name, path in re.findall(r"\[`(\w+)`\]\(\.\./(.*?)\)", page):
        assert f"def {name}(" in (ROOT / path).read_text(), name


def test_an_install_holds_every_file_of_the_source():
    built = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    files = [file for top in ("ledger", "replay", "trainer") for file in (ROOT / top).rglob("*.*")]
    files = [file.relative_to(ROOT) for file in files if file.suffix != ".pyc"]
    migrations = {"ledger.migrations", "ledger.migrations.versions"}
    assert {".".join(file.parent.parts) for file in files} | migrations == set(built["packages"])
    assert [file for file in files if not any(map(file.match, ["*.py", *built["package-data"]["*"]]))] == []
