"""Writes the frozen ledgers of a new format: `python -m tests.ledger.freezing`. Old ones are left alone."""

import json
import lzma
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from ledger import FailedReflection, Origin, Settings, Turn, branch_run
from ledger.client import bodies
from ledger.core import events as ev
from ledger.service.served import ServedLedger
from ledger.service.skill_requests import SkillRequest
from ledger.state import snapshots
from ledger.storage.schema import REVISION
from ledger.writing.evaluations import Unplayed
from tests.ledger.test_branching import KEEPING, start, trained
from tests.support import ROOT, WordEmbedder, as_json, candidate, open_ledger, play, write_story

FROZEN = Path(__file__).with_name("frozen")
SETTINGS = {
    "paper": {"capacity": 2, "admissions_per_step": 1, "min_evidence": 8, "selected": 5},
    "calibrated": {"rules": "calibrated", "probation": 2, "useful_gain": 0.5},
    "traffic": {"rules": "calibrated", "advisory": True, "half_life_hours": 100, "patience_hours": 1},
    "served": {"rules": "calibrated"},
    "branch": {"rules": "calibrated", **KEEPING},
}


def paper(run):
    write_story(run)
    with open_ledger(run, **SETTINGS["paper"]) as ledger:
        ledger.record_checkpoint("step-6")
        play(ledger)
        ledger.close_step()
        ledger.rewind(6, "to resume")
        play(ledger)
        ledger.close_step(failures=[FailedReflection(Origin("a model"), "The reply is no JSON.")])
        ledger.record_cost(ev.CostRecorded(prompt_tokens=10, seconds={"rollout": 1.5}))
        shared = {"step": 7, "split": "test"}
        terms = {"name": "e", "label": "ours", "seed": 0, "environment": "kitchen", "player": "policy"}
        limits = {
            "policy": "p",
            "temperature": 0,
            "max_turns": 1,
            "modes": ["free"],
            "repeats": 1,
            "tasks": 2,
        }
        ledger.evaluations.declare(ev.EvaluationStarted(**shared, **terms, **limits))
        shared |= {"mode": "free", "family": "heat", "evaluation": "e"}
        won = ev.EpisodeEvaluated(**shared, task_id="a", success=True, skills=())
        ledger.evaluations.record([won, Unplayed(shared | {"task_id": "b"}, "The worker died.")])
    as_json("ledger", "quarantine", run, "young", "--author", "tests", "--reason", "to look at it")


def calibrated(run):
    skills = [candidate("unlucky"), candidate("bad", family="cool"), candidate("learned", family="easy")]
    with open_ledger(run, **SETTINGS["calibrated"]) as ledger:
        ledger.import_skills(
            [*skills, candidate("private", "step", key="other")], author="tests", reason="first"
        )
        for step in range(1, 6):
            play(ledger, bool if step > 1 else lambda titles: not titles, groups=2 * step)
            play(ledger, lambda titles: not titles, groups=3, family="cool")
            play(ledger, lambda titles: True, family="easy")
            ledger.close_step([candidate("lucky", replaces="unlucky")] * (step == 5))
    for act in (["redact", run, "private"], ["deny", run, "sudo"], ["release", run, "bad"]):
        as_json("ledger", *act, "--author", "tests", "--reason", "to have one")


def traffic(run):
    hours = iter(range(0, 10**6, 3600))
    with open_ledger(run, clock=lambda: next(hours), **SETTINGS["traffic"]) as ledger:
        ledger.import_skills([candidate("bad")], author="tests", reason="to start with")
        silent = ledger.start_episode("heat the egg", family="heat")
        ledger.prompt(silent)
        for version in "abc":
            for _ in range(30):
                with ledger.playing(
                    ledger.start_episode("heat the egg", family="heat", policy=version)
                ) as each:
                    each.finish(not ledger.prompt(each))
            ledger.close_step()
        ledger.report(silent.id, True)
        ledger.close_step()


def served(run):
    """Receipts, a reply that was lost, a straggler, scores and metrics, and a skill that is a folder."""
    shutil.copytree(ROOT / "examples" / "service" / "skills", "skills")
    Path("skills/ask-first/ask.sh").write_text("echo What is your order number?\n")
    options = {"rules": "calibrated", "settings": Settings(min_similarity=0.3), "embedder": WordEmbedder()}
    with ServedLedger(run, **options) as ledger:
        ledger.import_bank("skills", author="tests", reason="to start with")
        for step in range(3):
            for name in (f"{step}-{number}" for number in range(60)):
                task = "A parcel is late, and a customer wrote."
                body = bodies.EpisodeStart(id=name, task=task, needs_receipt=True, trace_id=f"trace-{name}")
                [[advice]] = ledger.advise_all([SkillRequest.of_start(body)])
                graded = {"score": 0.1 + 0.8 * ("order number" in advice.prompt), "metrics": {"tokens": 9}}
                ending = (
                    {"unfinished": "unserved"} if name == "0-1" else graded | {"received": advice.receipt}
                )
                if name != "0-0":
                    ledger.commit_all([ledger.reporting(name, bodies.EpisodeEnding(**ending))])
            ledger.record_transcripts({name: [Turn("We are sorry.", (task,), ())]})
            ledger.close_step()
        with Path("skills/ask-first/SKILL.md").open("a") as edited:
            edited.write("Be brief.\n")
        shutil.rmtree("skills/apologise")
        as_json("ledger", "sync", run, "skills", "--try", "--all", "--author", "tests", "--reason", "an edit")
        ledger.close_step()


def branch(run):
    branch_run(trained("parent", "paper"), 2, run, start("calibrated"))


def trial(run):
    shutil.copytree(ROOT / "examples" / "trial", "example")
    commands = "--agent", "example/agent.sh", "--grade", "example/check.sh"
    as_json(
        "ledger", "trial", "example/skills", "example/tasks.jsonl", "--out", run, *commands, "--max-runs", 40
    )


STORIES = (paper, calibrated, traffic, served, branch, trial)


def freeze(story):
    name = f"{REVISION}-{story.__name__}"
    if (FROZEN / f"{name}.json").exists():
        return
    with TemporaryDirectory() as folder, chdir(folder):
        story(run := "run")
        verified = as_json("replay", "verify", run)
        expected = {key: verified[key] for key in ("head", "events")} | {
            "state": as_json("replay", "state", run)
        }
        (FROZEN / f"{name}.sqlite.xz").write_bytes(lzma.compress(Path(run, "ledger.sqlite").read_bytes()))
        (FROZEN / f"{name}.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    snapshots._MIN_INTERVAL = 250
    for story in STORIES:
        freeze(story)
