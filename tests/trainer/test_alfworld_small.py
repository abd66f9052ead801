"""`make alfworld` in a very short form, on real games, with the first layers of the real model."""

import os
import subprocess
import tarfile
from functools import cache

import pytest

from ledger.retrieval.embedding import SentenceEmbedder
from tests.support import ROOT, SHARED, as_json, assert_verifies, cli, library, needs_shared

SHORT = [
    "steps=1",
    "sft.episodes=2",
    "sft.hinted=0",
    "environment.max_turns=10",
    "environment.workers=0",
    "grpo.tasks_per_step=1",
    "grpo.group_size=3",
    "reflection.max_tokens=24",
    "evaluation.tasks=1",
    "policy.frozen_layers=1",
]


@pytest.fixture
def games(tmp_path):
    """Those of one small room in each split."""
    with tarfile.open(SHARED / "data" / "alfworld.tar.xz") as archive:
        rooms = (
            "valid_train/look_at_obj_in_light-Book-None-DeskLamp-302",
            "valid_unseen/look_at_obj_in_light-Book",
        )
        wanted = (member for member in archive if any(room in member.name for room in rooms))
        archive.extractall(tmp_path, wanted, filter="data")
    return tmp_path / "alfworld"


@pytest.fixture(autouse=True)
def bank_embedded_once(monkeypatch):
    """Each command would embed the same 58 skills again."""
    embed = SentenceEmbedder.embed
    embedded = cache(lambda name, texts: embed(SentenceEmbedder(name), texts))
    monkeypatch.setattr(SentenceEmbedder, "embed", lambda self, texts: embedded(self.name, tuple(texts)))


def commands_of_the_script(folder, *arguments):
    """They are noted and not run, as each process would take seconds to import torch."""
    for program in ("ledger", "replay", "trainer"):
        (folder / program).write_text(
            f'#!/bin/sh\n{{ printf "%s\\t" {program} "$@"; echo; }} >> {folder}/commands'
        )
        (folder / program).chmod(0o755)
    variables = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}"}
    subprocess.run([ROOT / "examples/alfworld/run.sh", *arguments], env=variables, check=True)
    return [line.split("\t")[:-1] for line in (folder / "commands").read_text().splitlines()]


@needs_shared
def test_the_short_form_trains_evaluates_and_reports(games, thin_smollm, tmp_path, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(games))
    monkeypatch.setenv("SKILLRL", str(SHARED / "data" / "skillrl" / "alfworld.json"))
    keys, printed = [*SHORT, f"policy.model={thin_smollm}", f"reflection.model={thin_smollm}"], ""
    for command in commands_of_the_script(tmp_path, tmp_path / "out", *(f"--set={key}" for key in keys)):
        result = cli(*command)
        assert result.status == 0, result.err
        printed += result.out
    run = tmp_path / "out" / "trackrl"
    assert_verifies(run)
    start = library(run, 0)
    assert len(start.members) == 55 + 3 and "planted-cabinets" in start.members
    assert start.run.notes["splits.valid_unseen.wording"] == "move X to Y"
    played = as_json(
        "replay", "sql", run, "SELECT step, mode, count(*) AS n FROM evaluations GROUP BY ALL ORDER BY ALL"
    )
    assert [tuple(row.values()) for row in played] == [(0, "free", 1), (1, "assisted", 1), (1, "free", 1)]
    assert "warm start" in printed and (run / "report.html").stat().st_size


def test_without_games_make_says_how_to_get_them(tmp_path):
    command = ["make", "--assume-old=.venv/all", "alfworld", f"ALFWORLD_DATA={tmp_path}"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode and "alfworld-download" in result.stderr
