"""`trainer check-gpu`, as far as a CPU allows."""

import getpass
import json
import platform
import shutil
import sys

import psutil
import pytest
import torch
import yaml

from ledger import LedgerError
from tests.support import ROOT, cli
from tests.trainer.forked import launched
from trainer.preflight import check_gpu
from trainer.preflight.findings import CheckFinding
from trainer.preflight.isolation import run_isolated
from trainer.preflight.machine import machine_facts
from trainer.preflight.probes import bf16, cuda, resume
from trainer.preflight.probes.weights import resumed_alike

SERVING = """
import os
from trainer.preflight.findings import CheckFinding
from trainer.preflight.isolation import serve

def probe(folder):
    yield CheckFinding("first", "ok", "Done.")
    {}

serve("part", probe)
"""
HANGING = """
import pathlib, subprocess, sys

rank = subprocess.Popen(["sleep", "600"], start_new_session=True)
pathlib.Path(sys.argv[1], "pid").write_text(str(rank.pid))
rank.wait()
"""


def isolated(code, folder):
    return run_isolated("part", [sys.executable, "-c", SERVING.format(code)], folder / "part", 60)


@pytest.mark.parametrize(
    ("code", "detail"),
    [("os.kill(os.getpid(), 9)", "Its process was killed (Killed)."), ("[][0]", "IndexError: list index")],
)
def test_a_crash_keeps_what_was_found_before_it(code, detail, tmp_path):
    first, second = isolated(code, tmp_path)
    assert first == CheckFinding("first", "ok", "Done.")
    assert (second.part, second.status) == ("part", "failed") and second.detail.startswith(detail)


def test_a_hang_is_ended_with_the_ranks_that_it_started(tmp_path):
    [finding] = run_isolated("part", [sys.executable, "-c", HANGING], tmp_path / "part", 2)
    assert finding == CheckFinding("part", "failed", "It had not ended after 2 s, and was stopped.")
    pid = int((tmp_path / "part/pid").read_text())
    assert not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_without_a_gpu_it_fails_tries_a_resume_and_names_nobody(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    monkeypatch.setattr(platform, "node", lambda: "gpu-17")
    detail = "ada on gpu-17 (10.1.2.3) cannot read '/home/ada/x.so' or https://a.test/?k=1; 3/4 done"
    monkeypatch.setattr(check_gpu, "run_isolated", lambda part, *_: [CheckFinding(part, "failed", detail)])
    result = cli("trainer", "check-gpu", "--json")
    findings = json.loads(result.out)["findings"]
    assert result.status == 1
    assert [each["part"] for each in findings if each["status"] == "not tried"] == ["bf16", "fsdp", "vllm"]
    assert findings[2] == {
        "part": "resume",
        "status": "failed",
        "detail": "*** on *** (***) cannot read '***' or *** 3/4 done",
    }


def test_with_gpus_every_part_runs_and_fsdp_has_a_rank_for_each(monkeypatch):
    def passing(part, command, folder, seconds):
        folder.mkdir()
        (folder / check_gpu.GPU_COUNT_FILE).write_text("3")
        if part == "fsdp":
            launched = json.loads((folder.parent / "fsdp.json").read_text())
            assert launched == yaml.safe_load((ROOT / "launch/fsdp.yaml").read_text()) | {"num_processes": 3}
        assert command[-1] == f"trainer.preflight.probes.{part}" and 0 < seconds < 600
        return [CheckFinding(part, "ok", "Fine.")]

    monkeypatch.setattr(check_gpu, "run_isolated", passing)
    monkeypatch.setattr(check_gpu, "installed", lambda name: "1")
    result = cli("trainer", "check-gpu")
    assert result.status == 0 and result.out.count("Fine.") == 5
    assert result.out.startswith("```\n") and f"torch         {torch.__version__}" in result.out


def test_gpus_and_the_driver_are_listed(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\n" + "echo 'NVIDIA H100, 81559 MiB, 580.65.06'\n" * 2)
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    facts = machine_facts()
    assert (facts["gpus"], facts["driver"]) == ("2 x NVIDIA H100, 81559 MiB", "580.65.06")


def test_the_cuda_part_says_that_there_is_no_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(cuda, "driver_cuda", lambda: None)
    with pytest.raises(LedgerError, match="There is no GPU"):
        next(cuda.probe(tmp_path))


def test_the_bf16_part_tells_rounding_from_a_wrong_kernel(monkeypatch):
    assert bf16.attention_in_bf16(["cpu"]).status == "ok"
    sound = bf16.scaled_dot_product_attention
    monkeypatch.setattr(
        bf16,
        "scaled_dot_product_attention",
        lambda query, *rest, is_causal: sound(query, *rest, is_causal=query.dtype != torch.bfloat16),
    )
    assert bf16.attention_in_bf16(["cpu"]).status == "failed"


@pytest.mark.parametrize("forgets_adam", [False, True])
def test_the_resume_part_sees_an_optimiser_that_was_not_restored(
    forgets_adam, tiny_policy, tmp_path, monkeypatch
):
    monkeypatch.setattr(resume, "warm_up", lambda folder, **_: shutil.copytree(tiny_policy, folder))
    monkeypatch.setattr(torch, "use_deterministic_algorithms", lambda *_, **__: None)
    if forgets_adam:
        monkeypatch.setattr("transformers.Trainer._load_optimizer_and_scheduler", lambda *_: None)
    trained, resumed = resume.probe(tmp_path)
    assert (trained.status, resumed.status) == ("ok", "failed" if forgets_adam else "ok"), resumed.detail


def test_a_run_that_learns_nothing_proves_no_resume():
    assert resumed_alike("resume", *[torch.ones(3)] * 3).status == "failed"


def test_the_fsdp_part_passes_on_two_cpu_ranks(tmp_path):
    command = check_gpu.fsdp_command("tests.trainer.fsdp_probe_on_cpu", 2, tmp_path)
    assert command[1:3] == ["-m", "accelerate.commands.launch"]
    launched([*command[3:], tmp_path], tmp_path / "errors")
    lines = (tmp_path / "findings.jsonl").read_text().splitlines()
    found = {each["part"]: CheckFinding(**each) for each in map(json.loads, lines)}
    parts = ("policy", "reference", "update", "checkpoint", "resume", "lora")
    assert {part: each.status for part, each in found.items()} == {f"fsdp {part}": "ok" for part in parts}
    assert found["fsdp policy"].detail.endswith("50% of the weights, in float32.")
    assert found["fsdp reference"].detail.endswith("50% of the weights, in bfloat16.")
