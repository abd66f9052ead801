"""The tutorial, the recipes, Inspect and the example with a real model."""

import os
import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.ledger.trial.helpers import shell_trial, write_inputs, write_skill
from tests.support import ROOT, SHARED, as_json, assert_verifies, cli, events, needs_shared


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_tutorial_runs_and_gives_its_table(monkeypatch):
    """Our own commands run in this process, which saves starting Python for each."""
    Path("examples").symlink_to(ROOT / "examples")
    results = []
    for line in "".join(blocks("trial-tutorial.md", "sh")).splitlines():
        if line.startswith(("ledger ", "replay ")):
            results.append(cli(*shlex.split(line.partition(" || ")[0])))
        else:
            done = subprocess.run(f"{line} && pwd", shell=True, check=True, capture_output=True, text=True)
            monkeypatch.chdir(done.stdout.splitlines()[-1])
    assert [each.status for each in results] == [0, 0, 0, 0, 0, 1]
    [shown] = blocks("trial-tutorial.md", "text")
    for line, printed in zip(shown.splitlines(), results[1].out.splitlines(), strict=False):
        assert printed.startswith(line)
    assert "hyphens and no-spaces interact" in results[1].out
    assert {each.name for each in Path("best").iterdir()} == {
        "british-spelling",
        "hyphens",
        "lower-case",
        "no-spaces",
    }
    assert "| `lower-case` | edited | harms |" in results[-1].out


@pytest.mark.parametrize(
    ("tool", "place"),
    [("claude", ".claude/skills"), ("codex", ".agents/skills"), ("gemini", ".gemini/skills")],
)
def test_a_recipe_shows_its_tool_the_run_s_skills_and_not_the_user_s(tool, place, tmp_path, monkeypatch):
    write_inputs("one", tasks=1)
    write_skill("installed", folder=f"home/{place}")
    stand_in = f'printf \'{{"result": "%s: %s", "total_cost_usd": 0.25}}\\n\' "$(cat)" "$(ls ~/{place})"'
    (tmp_path / tool).write_text(f"#!/bin/sh\n{stand_in}\n")
    (tmp_path / tool).chmod(0o755)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    grade = 'grep -q "Task 0: one" "$AGENT_OUTPUT" && ! grep -q installed "$AGENT_OUTPUT"'
    result = shell_trial(
        ROOT / "examples" / "trial" / "agents" / f"{tool}.sh", "--grade", grade, "--max-runs", 2
    )
    assert result.status == 0, result.err
    for run in events("run", "finished"):
        assert run.success == (as_json("replay", "episode", "run", run.episode)["given"] == ["one"])
        assert run.metrics.get("cost") == (0.25 if tool == "claude" else None)


def test_an_inspect_task_gains_randomised_skills(tmp_path, monkeypatch):
    from inspect_ai import Task
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput, ModelUsage, get_model
    from inspect_ai.scorer import includes

    from ledger import LedgerError
    from ledger.trial.inspect import trial

    def answer(messages, *_):
        output = ModelOutput.from_content("mockllm", "Paris" if "atlas" in messages[0].text else "No idea")
        output.usage = ModelUsage(total_tokens=10 * len(messages))
        return output

    def capitals():
        return Task([Sample("France's capital?", target="Paris", id="france")], scorer=includes())

    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    write_skill("atlas", "Look in the atlas.")
    model = get_model("mockllm/model", custom_outputs=answer)
    [code] = blocks("trial-agents.md", "python")
    code = code.replace("from my_evals import capitals", "").replace('"openai/gpt-4o-mini"', "model")
    exec(code, names := {"capitals": capitals, "model": model})
    [atlas] = names["results"].skills
    assert (atlas.verdict, atlas.effect, atlas.metrics["tokens"].effect) == ("helps", 1, 10)
    runs = [as_json("replay", "episode", "runs/capitals", f"p0.{n}") for n in (0, 1)]
    [turn] = next(each for each in runs if each["given"])["turns"]
    assert turn["reply"] == "Paris\n" and "Look in the atlas." in turn["shown"]
    assert_verifies("runs/capitals")
    with pytest.raises(LedgerError, match="no scorer 'other'"):
        trial(capitals(), "skills", "runs/other", model=model, scorer="other", max_runs=2)


def test_the_routing_example_asks_the_model_and_its_shared_pass_changes_no_answer(capsys):
    from examples.trial_banking.answers import OWN_MESSAGES, QUEUES
    from examples.trial_banking.router import Router

    example = runpy.run_module("examples.trial_banking.__main__")
    assert example["main"](["run", "--max-runs", "2"]) == 0
    assert "wrong-default" in capsys.readouterr().out and len(events("run", "transcript")) == 2
    router = Router({"rule": "Getting money back goes to refunds."}, [*QUEUES.values()], "float32")
    texts = [each.text for each in OWN_MESSAGES[3:5]]
    assert router.chances(["rule"], texts)[1] == pytest.approx(
        router.chances(["rule"], texts[1:])[0], abs=1e-4
    )
    # In this table only the first rule matters, so its effect is the same wherever it was met.
    rules = sorted(each.name for each in example["SKILLS"].iterdir())
    effects = example["effects_as_met"](np.indices((2,) * 12)[0] * 0.25, rules, Path("run"))
    assert effects == dict.fromkeys(rules, 0) | {rules[0]: 0.25}


@needs_shared
def test_the_routing_example_reads_banking77():
    from examples.trial_banking.answers import banking77

    messages = banking77(SHARED / "data" / "banking77", 2)
    assert [each.queue for each in messages[::2]] == ["delivery", "rates", "refunds", "closure"]
    assert len({each.text for each in messages}) == 8
