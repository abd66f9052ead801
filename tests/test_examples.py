"""The examples for outside agents run, in examples/ and in the docs."""

import json
import re
import runpy
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.support import ROOT, WordEmbedder, as_json, assert_verifies, cli, events, replay_text


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")

    return run


def test_the_shipped_run_verifies_and_explains_itself(tmp_path):
    run = ROOT / "examples" / "runs" / "alfworld"
    [head] = re.findall(r"--head (\w{64})", (ROOT / "docs" / "alfworld.md").read_text())
    assert cli("replay", "verify", run, "--head", head).status == 0
    assert "planted to test the ledger" in replay_text("why", run, "planted-drawers")
    assert cli("replay", "report", run, "--out", tmp_path / "report.html").status == 0
    assert (run / "ledger.sqlite").stat().st_size < 15e6


class Embeddings(BaseHTTPRequestHandler):
    def do_POST(self):
        texts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]
        rows = [{"index": n, "embedding": row} for n, row in enumerate(WordEmbedder().embed(texts).tolist())]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"data": rows}).encode())


@pytest.fixture
def embeddings_url():
    with HTTPServer(("127.0.0.1", 0), Embeddings) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def test_fifteen_lines_measure_a_skill_without_torch(embeddings_url):
    [code] = blocks("api.md", "python")
    assert len(list(filter(None, code.splitlines()))) <= 15
    program, replaced = re.subn(r"http://[\w.:]+/v1", embeddings_url, code)
    assert replaced == 1
    subprocess.run(
        [sys.executable, "-c", f"{program}import sys; assert 'torch' not in sys.modules"], check=True
    )
    why = as_json("replay", "why", "runs/mine", "open it")
    assert (why["utility"], why["helps"]) == (1, True)


def test_late_outcomes_measure_a_skill_and_the_format_example_checks_their_draws(capsys):
    exec(*blocks("traffic.md", "python"), {})
    assert as_json("replay", "why", "runs/support", "ask first")["utility"] == 1
    exec(blocks("format.md", "python")[0].replace("runs/demo", "runs/support"), {})
    assert capsys.readouterr().out.strip() == as_json("replay", "verify", "runs/support")["head"]


def test_the_example_log_is_ingested():
    Path("log.jsonl").write_text("".join(blocks("ingest.md", "jsonl")))
    assert as_json("ledger", "ingest", "run", "log.jsonl")["waiting"] == 0
    assert [each.episodes for each in events("run", "closed")] == [3, 0, 2]
    why = as_json("replay", "why", "run", "open-first")
    assert (why["utility"], why["evidence"]) == (1, 2)


def test_the_bare_loop_keeps_the_right_keys_and_stops_using_wrong_ones(run_example):
    right = {f"{key} for {door}" for door, key in run_example("bare_loop.py", "run")["RIGHT_KEY"].items()}
    skills = as_json("replay", "state", "run")["skills"]
    assert {
        skill["title"] for skill in skills if skill["utility"] > 0.3 and skill["status"] == "active"
    } == right
    assert sum(skill["status"] in ("benched", "removed") for skill in skills) >= 6
    assert_verifies("run")
