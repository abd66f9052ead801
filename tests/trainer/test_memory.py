"""What `run --check` says of memory and the driver, for the paper's policy on GPUs that are made up."""

import json
import os
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch
from transformers import Qwen3Config, Qwen3ForCausalLM
from trl.trainer import grpo_trainer

from ledger import LedgerError
from tests.support import ROOT, cli
from trainer.config import load_config
from trainer.models.policy import load_model
from trainer.models.sharding import loading_sharded
from trainer.preflight.driver import require_suitable_driver
from trainer.preflight.gpu_memory import Gpus, fewest_ranks, needs, require_gpu_memory
from trainer.preflight.host_memory import host_needs, memory_limit
from trainer.preflight.model_size import size_of

GIB = 2**30
EMBEDDER = 1.2e9


def qwen3_4b():
    config = Qwen3Config(
        vocab_size=151_936,
        hidden_size=2560,
        intermediate_size=9728,
        num_hidden_layers=36,
        num_attention_heads=32,
        num_key_value_heads=8,
        head_dim=128,
        tie_word_embeddings=True,
    )
    with torch.device("meta"):
        return Qwen3ForCausalLM(config).bfloat16()


@pytest.fixture(scope="module")
def size():
    return size_of(qwen3_4b(), None)


@pytest.fixture(autouse=True)
def outside_slurm(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("SLURM_", "CUDA_VISIBLE"))]:
        monkeypatch.delenv(name)


def test_the_papers_policy_is_counted_term_by_term(size):
    assert (size.parameters, size.layer_parameters, size.root_parameters, size.cached) == (
        4_022_468_096,
        100_930_816,
        388_958_720,
        73_728,
    )
    terms = needs(load_config("alfworld"), size, Gpus(8, 40 * GIB, EMBEDDER), 8)
    assert {name: round(each / 1e9, 1) for name, each in terms.items()} == {
        "weights, gradients and Adam": 8.0,
        "the reference": 1.0,
        "gathered weights": 5.9,
        "activations": 4.8,
        "the embedder and reflector": 1.2,
        "vLLM": 12.9,
        "CUDA": 2.0,
    }


@pytest.mark.parametrize(
    ("gib", "keys", "fewest"),
    [(140, [], 2), (80, [], 2), (40, [], 7), (24, ["vllm.mode=server"], 8), (80, ["grpo.kl_weight=0"], 2)],
)
def test_the_fewest_gpus_pass_and_one_fewer_fails(gib, keys, fewest, size):
    config, gpus = load_config("alfworld", keys), Gpus(fewest, gib * GIB, EMBEDDER)
    assert f"FSDP on at least {fewest} GPUs" in require_gpu_memory(config, size, gpus)
    with pytest.raises(LedgerError, match=f"at least {fewest} GPUs"):
        require_gpu_memory(config, size, gpus._replace(number=fewest - 1))


def test_eight_gpus_of_24_gb_fail_whatever_share_vllm_has(size):
    gpus = Gpus(8, 24 * GIB, EMBEDDER)
    with pytest.raises(LedgerError, match=r"vLLM needs about 10.2 GB .* is 7.7 GB: .* to 0.4 "):
        require_gpu_memory(load_config("alfworld"), size, gpus)
    with pytest.raises(LedgerError, match="No number of these GPUs is enough"):
        require_gpu_memory(load_config("alfworld", ["vllm.gpu_memory_utilization=0.4"]), size, gpus)


def test_lora_fits_one_gpu_and_fsdp_is_no_way_out_without_vllm(size):
    config = load_config("alfworld", ["lora.rank=16"])
    adapted = size_of(qwen3_4b(), config.lora)
    assert adapted.trained_parameters == 33_030_144
    assert fewest_ranks(config, adapted, Gpus(1, 40 * GIB, EMBEDDER)) == 1
    with pytest.raises(LedgerError, match=r"which needs a \[vllm\] table"):
        require_gpu_memory(load_config("alfworld", ["vllm=false"]), size, Gpus(8, 80 * GIB))


def test_more_ranks_need_no_more_host_memory_for_weights(size):
    config = load_config("alfworld")
    assert [round(host_needs(config, size, ranks, on_gpu=True) / 1e9) for ranks in (2, 8)] == [56, 104]


def test_appworld_needs_host_memory_for_a_server_for_each_live_episode(size):
    few, many = (load_config("appworld", [f"grpo.tasks_per_step={tasks}"]) for tasks in (1, 11))
    more = host_needs(many, size, 1, on_gpu=True) - host_needs(few, size, 1, on_gpu=True)
    assert round(more / 1e9) == 24


def is_mapped(model, file):
    maps = [line.split()[0] for line in Path("/proc/self/maps").read_text().splitlines() if str(file) in line]
    spans = [range(*(int(end, 16) for end in span.split("-"))) for span in maps]
    return all(any(weight.data_ptr() in span for span in spans) for weight in model.parameters())


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux")
def test_neither_the_check_nor_a_sharded_rank_copies_the_weights(tiny_policy, tmp_path, monkeypatch):
    load_model(tiny_policy, torch.bfloat16).save_pretrained(tmp_path)
    file, checked = tmp_path / "model.safetensors", load_model(str(tmp_path), "auto")
    size_of(checked, load_config("demo", ["lora.rank=2"]).lora)
    assert is_mapped(checked.model.embed_tokens, file) and is_mapped(checked.model.norm, file)
    monkeypatch.setattr("trainer.models.sharding._shard", lambda *_: None)
    for fsdp in (False, True):
        monkeypatch.setenv("ACCELERATE_USE_FSDP", str(fsdp))
        with loading_sharded(MagicMock(**{"accelerator.device": "cpu"})):
            model = grpo_trainer.create_model_from_path(str(tmp_path), dtype=torch.float32, device_map=None)
        assert is_mapped(model, file) == fsdp


@pytest.mark.parametrize(
    ("files", "variables", "limit", "source"),
    [
        ({"job/memory.max": "5000", "job/step/memory.max": "max"}, {}, 5000, "cgroup"),
        ({"memory.max": "6000\n"}, {"MEM_PER_NODE": "0"}, 6000, "cgroup"),
        ({"memory/old/memory.limit_in_bytes": "7000"}, {}, 7000, "cgroup"),
        ({"other/memory.max": "1"}, {"MEM_PER_NODE": "3"}, 3 * 2**20, "SLURM"),
        ({}, {"MEM_PER_CPU": "2", "CPUS_ON_NODE": "4"}, 8 * 2**20, "SLURM"),
        ({}, {"MEM_PER_GPU": "3", "GPUS_ON_NODE": "2"}, 6 * 2**20, "SLURM"),
    ],
)
def test_the_tightest_limit_on_host_memory_is_found(files, variables, limit, source, tmp_path, monkeypatch):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": "5:cpu:/other\n4:memory:/old\n0::/job/step\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    found, who = memory_limit(tmp_path)
    assert found == limit and source in who


def test_the_slurm_script_asks_for_memory_where_sbatch_reads_it():
    header = (ROOT / "launch/slurm.sh").read_text().partition("\nset ")[0].splitlines()
    assert "#SBATCH --mem=0" in header and all(line.startswith("#") for line in header)


def test_a_driver_suits_its_own_major_version_and_older_ones():
    assert require_suitable_driver("12.8", (12, 2)) and require_suitable_driver("12.8", (13, 0))
    with pytest.raises(LedgerError, match=r"supports CUDA 12.8, but torch was built for CUDA 13.0"):
        require_suitable_driver("13.0", (12, 8))
    with pytest.raises(LedgerError, match="built without CUDA"):
        require_suitable_driver(None, (13, 0))


def test_check_reports_the_driver_and_both_memories(arguments, tmp_path, monkeypatch):
    monkeypatch.setattr("trainer.models.policy.load_model", lambda *_: qwen3_4b())
    monkeypatch.setattr("trainer.runtime.installation.version", lambda name: "1")
    monkeypatch.setattr("trainer.preflight.check.driver_cuda", lambda: (12, 8))
    monkeypatch.setattr("torch.version.cuda", "13.0")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 4)
    monkeypatch.setattr("torch.cuda.get_device_properties", lambda _: SimpleNamespace(total_memory=40 * GIB))
    monkeypatch.setenv("SLURM_NNODES", "2")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    keys = ["method=grpo", "vllm.mode=colocate", "grpo.gradient_checkpointing=true"]
    result = cli(*arguments(tmp_path, *keys), "--check", "--json")
    found = {each["part"]: f"{each['status']}: {each['detail']}" for each in json.loads(result.out)}
    assert result.status == 1 and found["engine"].startswith("failed: The driver supports CUDA 12.8")
    assert found["GPU memory"].startswith("ok: Under FSDP each of 8 GPUs needs about 34.6 GB")
    assert found["host memory"].startswith("failed: 4 processes need about 56.2 GB, and SLURM grants")
