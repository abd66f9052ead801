"""examples/frozen_model.py, against `transformers serve` with a real model."""

import runpy
import socket
import sys

import pytest

from tests.support import ROOT, as_json, assert_verifies, events
from tests.trainer.conftest import SMOLLM
from tests.trainer.forked import forked, transformers_command
from tests.trainer.toy_environment import wait_until


@pytest.fixture
def model_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", tmp_path / "server.log"
    log.touch()
    serve = ["serve", SMOLLM, "--device=cpu", "--dtype=float32", "--host=127.0.0.1", f"--port={port}"]
    with forked(transformers_command, serve, errors=log) as server:
        wait_until(lambda: server.status is not None or url in log.read_text(), 600)
        assert server.status is None, log.read_text()
        yield f"{url}/v1"


def test_a_frozen_model_is_helped_by_the_skill_that_it_lacks(model_url, tmp_path, monkeypatch):
    run, example = str(tmp_path / "run"), str(ROOT / "examples" / "frozen_model.py")
    monkeypatch.setattr(sys, "argv", [example, run, "--url", model_url, "--steps=1", "--questions=16"])
    runpy.run_path(example, run_name="__main__")
    hours, manners = (as_json("replay", "why", run, name) for name in ("hours", "manners"))
    assert hours["utility"] > 0.7 > abs(manners["utility"])
    assert [each.policy for each in events(run, "finished")] == [SMOLLM] * 16
    assert_verifies(run)
