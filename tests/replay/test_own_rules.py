"""A rule set as module:name, and a ledger that never runs the code that it names."""

import re
import shlex
import shutil
import sys

import pytest

from ledger import Guards, LedgerError, rules
from ledger.core.events import OwnRules
from ledger.service.limits import Limits
from ledger.service.server import opener
from tests.replay.test_report import content
from tests.support import (
    ROOT,
    as_json,
    candidate,
    checks,
    cli,
    events,
    library,
    open_ledger,
    play,
    replay_text,
)

EAGER = "mine:eager"
EXAMPLE = (ROOT / "examples" / "own_rules.py").read_text()
MORE = """
from ledger.rules.types import Assignment

def given(unit, selected, level, settings):
    return Assignment(True, 1.0, "fixed")

def always(settings):
    return replace(rule_set("paper", settings), assign=given)

def unscored(settings):
    return replace(rule_set("paper", settings), maturity=outgrown)

def local(settings):
    return replace(rule_set("paper", settings), worth=lambda *_: 0)

def closed_door(admitted, similarity, settings):
    return {"my door": compare("luck", 0, ">=", 1)}

def choosy(settings):
    rules = rule_set("calibrated", settings)
    return replace(rules, admission=replace(rules.admission, tests=closed_door))

def nothing(settings):
    pass
"""


def forget():
    """As in a new process."""
    rules._LOADED.clear()
    sys.modules.pop("mine", None)


@pytest.fixture(autouse=True)
def with_a_module_of_rules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "mine.py").write_text(EXAMPLE + MORE)
    yield
    forget()


def written(name):
    with open_ledger("run", rules=name) as ledger:
        skills = [candidate("learned"), candidate("needed", family="hard")]
        ledger.import_skills(skills, author="tests", reason="to start with")
        for _ in range(2):
            play(ledger, lambda titles: True, groups=12)
            play(ledger, bool, groups=2, family="hard")
            ledger.close_step()
    forget()


def test_the_example_retires_a_skill_and_is_never_loaded_to_read_the_run():
    written(EAGER)
    assert [(each.skill, each.rule, each.step) for each in events("run", "exited")] == [
        ("learned", "outgrown", 2)
    ]
    assert library("run").run.own_rules == OwnRules("calibrated", ("exits",))
    told = replay_text("why", "run", "learned")
    assert "Retired at step 2 by the rule outgrown." in told and "showed no gain" not in told
    assert EAGER in replay_text("summary", "run")
    told = replay_text("why", "run", "needed")
    assert "carry no guarantee" in told and "2.5%" not in told
    assert "is not loaded" in told and "no skill leaves" not in told
    replay_text("sql", "run", "SELECT * FROM skills")
    as_json("ledger", "quarantine", "run", "needed", "--reason", "to try")
    assert as_json("replay", "whatif", "run", "--rules", "calibrated")["changes"][0]["id"] == "learned"
    refused = cli("replay", "whatif", "run", "--set", "discount=0.9")
    assert refused.status == 2 and f"--rules {EAGER}" in refused.err
    with pytest.raises(LedgerError, match="never runs code"):
        opener("run", Limits(), None, [], None, Guards())
    found = checks("run")
    assert (found["assignments"]["status"], found["decisions"]["status"]) == ("passed", "not checkable")
    assert (
        "derived again" in found["decisions"]["detail"] and f"--rules {EAGER}" in found["decisions"]["detail"]
    )
    assert "mine" not in sys.modules

    assert checks("run", "--rules", EAGER)["decisions"]["status"] == "passed"
    assert as_json("replay", "whatif", "run", "--rules", EAGER)["changes"] == []


def test_a_rejection_by_a_rule_of_ones_own_is_not_put_down_to_the_cap():
    with open_ledger("run", rules="mine:choosy") as ledger:
        ledger.close_step([candidate("late")])
    assert "Rejected at step 1 by the rule my door." in replay_text("why", "run", "late")
    assert content("run")["skills"][0]["rejected_for"] == "other"


def test_verify_fails_under_rules_that_have_changed_and_refuses_others(tmp_path):
    written(EAGER)
    (tmp_path / "mine.py").write_text(EXAMPLE.replace(", 20)", ", 200)"))
    assert checks("run", "--rules", EAGER)["decisions"]["status"] == "failed"
    assert cli("replay", "verify", "run", "--rules", "paper").status == 2


def test_verify_says_when_it_cannot_draw_the_assignments_again():
    written("mine:always")
    found = checks("run")
    assert (found["assignments"]["status"], found["decisions"]["status"]) == ("not checkable", "passed")
    assert checks("run", "--rules", "mine:always")["assignments"]["status"] == "passed"


def test_whatif_tries_a_new_rule_on_a_run_of_the_shipped_ones():
    written("calibrated")
    [change] = as_json("replay", "whatif", "run", "--rules", EAGER)["changes"]
    assert (change["id"], change["whatif"]) == ("learned", {"fate": "retired", "step": 2})


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("mine:missing", "Cannot import"),
        ("mine:given", "must take one argument"),
        ("mine:nothing", "must return Rules"),
        ("mine:unscored", "replaces maturity"),
        ("mine:local", "top level"),
    ],
)
def test_a_bad_rule_set_is_refused_before_anything_is_written(tmp_path, name, cause):
    with pytest.raises(LedgerError, match=cause):
        open_ledger("run", rules=name)
    assert not (tmp_path / "run").exists()


def test_the_page_shows_the_example_and_its_commands_run():
    page = (ROOT / "docs" / "own-rules.md").read_text()
    assert EXAMPLE in page and len(EXAMPLE.splitlines()) <= 20
    shutil.copytree(ROOT / "examples", "examples", ignore=shutil.ignore_patterns("runs"))
    for line in re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1].splitlines():
        words = shlex.split(line, comments=True)
        result = cli(*words, *["--set", "steps=2"] * (words[0] == "trainer"))
        assert result.status == 0, result.err
