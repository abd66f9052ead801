"""The `trainer` command. Each subcommand imports torch only once its arguments are found good."""

import argparse
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from ledger import Halted, LedgerError
from ledger.common import console
from ledger.common.text import counted
from ledger.common.validation import expanded
from ledger.core.events import Player
from trainer import export
from trainer.branch import branch
from trainer.config import load_config
from trainer.config.trust import TRUST_FLAG
from trainer.environments.appworld.install import add_install_command
from trainer.evaluation import command as evaluation
from trainer.evaluation.target import EvalOptions
from trainer.preflight import check, check_gpu
from trainer.preflight.findings import CheckFinding, failed_parts, findings_as_text
from trainer.run import Trained, train
from trainer.runtime.installation import packages_for
from trainer.runtime.ranks import is_rank_zero, require_one_process
from trainer.simulation.cli import add_simulate_command

if TYPE_CHECKING:
    from trainer.sft.warm_start import WarmStart

_ARGUMENTS = {
    "config": ("CONFIG", "a TOML file, or a shipped preset such as demo"),
    "run": ("RUN", console.RUN_HELP),
    "source": ("RUN|CONFIG", "a run, or a config for an untrained player"),
}
_TRUST_HELP = "run the code, and reach the places, that the run's ledger names"
_NOT_READY = 1


def run_command(options: argparse.Namespace) -> int:
    """Train, or resume from the run's last checkpoint."""
    config = load_config(options.config, options.set)
    if options.check:
        require_one_process("--check")
        return _report(check.check(config, options.out), options)
    if not options.out:
        raise LedgerError("The run needs a place. Give --out RUN.")
    _show_once(train(config, options.out), _describe_training, options)
    return 0


def branch_command(options: argparse.Namespace) -> None:
    """Train a new run from another's checkpoint, with its evidence so far and other settings."""
    trained = branch(options.run, options.step, options.out, options.set, options.trust_run)
    _show_once(trained, _describe_training, options)


def export_command(options: argparse.Namespace) -> None:
    """Write a run's policy, with any adapter merged, as a folder that transformers and vLLM load."""
    require_one_process("export")
    exported = export.export(options.run, options.step, options.out, options.dtype, options.set)
    console.show(exported, export.describe, options.json)


def eval_command(options: argparse.Namespace) -> int:
    """Evaluate a run's policy or another player, with and without skills. A killed evaluation goes on."""
    assignments = [*options.set]
    if splits := [name.strip() for names in options.split for name in names.split(",") if name.strip()]:
        assignments.append(f"evaluation.splits={json.dumps(splits, ensure_ascii=False)}")
    request = EvalOptions(
        options.source,
        assignments,
        options.player,
        options.step,
        options.library,
        options.library_step,
        options.label,
        options.trust_run,
    )
    evaluated = evaluation.evaluate(request, options.out)
    console.show(evaluated, evaluation.describe, options.json)
    return Halted.exit_status if evaluated.problems else 0


def sft_command(options: argparse.Namespace) -> None:
    """Collect a teacher's won episodes, and fine-tune the starting policy on them."""
    config = load_config(options.config, options.set)
    packages_for(config, samples=False)
    from trainer.sft.warm_start import warm_start

    _show_once(warm_start(config, expanded(options.out)), _describe_warm_start, options)


def check_vllm_command(options: argparse.Namespace) -> int:
    """Check on this machine that vLLM samples what the policy would, before and after training."""
    require_one_process("check-vllm")
    config = load_config(options.config, options.set)
    if not config.vllm:
        raise LedgerError(f"{options.config} does not use vLLM. Add --set vllm.mode=colocate, or server.")
    packages_for(config)
    from trainer.preflight.check_vllm import check_vllm

    return _report(check_vllm(config), options)


def check_gpu_command(options: argparse.Namespace) -> int:
    """Try CUDA, bf16, a resume, FSDP and vLLM on a tiny model, and print a block for a bug report."""
    require_one_process("check-gpu")
    report = check_gpu.check()
    console.show(report, check_gpu.describe, options.json)
    return _NOT_READY if failed_parts(report.findings) else 0


def _report(findings: Sequence[CheckFinding], options: argparse.Namespace) -> int:
    console.show(findings, findings_as_text, options.json)
    return _NOT_READY if failed_parts(findings) else 0


def _show_once(result: Any, as_text: Callable[[Any], str], options: argparse.Namespace) -> None:
    if is_rank_zero():
        console.show(result, as_text, options.json)


def _describe_training(trained: Trained) -> str:
    sampled = ", as transcripts.megabytes allows" * (trained.transcripts < trained.episodes)
    return (
        f"Trained for {counted(trained.steps, 'step')}.\nPolicy: {trained.checkpoint}\n"
        f"Transcripts: {trained.transcripts:,} of {counted(trained.episodes, 'episode')}{sampled}\n"
        f"Head: {trained.head}"
    )


def _describe_warm_start(start: "WarmStart") -> str:
    tally = start.demonstrations
    return (
        f"The teacher won {tally.won:,} of {counted(tally.tasks, 'task')}; "
        f"{tally.unplayed:,} could not be played.\n"
        f"Trained on {counted(tally.turns, 'turn')}; {tally.left_out:,} were badly formed or too long.\n"
        f"Start RL with: --set policy.model={start.model}"
        + (f" --set bank={start.bank}" if start.bank else "")
    )


def main(arguments: Sequence[str] | None = None) -> int:
    parser = console.Parser("trainer", description="Train a policy and its skill library.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    run = _configured(commands, "run", run_command)
    run.add_argument("--out", metavar="RUN", help=console.RUN_HELP)
    run.add_argument("--check", action="store_true", help="say what is missing, and do not train")

    add = _configured(commands, "branch", branch_command, "run").add_argument
    add("--step", type=int, metavar="N", help="the checkpoint to start from; by default the newest")
    add("--out", metavar="NEW", required=True, help=console.RUN_HELP)
    add(TRUST_FLAG, action="store_true", help=_TRUST_HELP)

    add = _configured(commands, "export", export_command, "run").add_argument
    add("--step", type=int, metavar="N", help="the checkpoint; by default the newest")
    add("--out", metavar="FOLDER", type=Path, required=True, help="a new or empty folder")
    add("--dtype", choices=export.DTYPES, default="float32", help="by default float32, which loses nothing")

    add = _configured(commands, "eval", eval_command, "source").add_argument
    add("--out", metavar="RUN", help="where the results go; by default into the run that is evaluated")
    add("--split", action="append", default=[], help="by default those of [evaluation], or of [validation]")
    add("--player", type=str.lower, choices=get_args(Player), default="policy", help="by default the policy")
    add(
        "--step",
        type=int,
        metavar="N",
        help="the checkpoint, or 0 for the starting model; by default the newest",
    )
    add("--library", metavar="RUN", help="take the skills from this run")
    add("--library-step", type=int, metavar="N", help="freeze the library after this step")
    add("--label", help="the row's name in `replay compare`")
    add(TRUST_FLAG, action="store_true", help=_TRUST_HELP)

    sft = _configured(commands, "sft", sft_command)
    sft.add_argument("--out", metavar="FOLDER", type=Path, required=True, help="for demonstrations and model")

    _configured(commands, "check-vllm", check_vllm_command)
    console.add_command(commands, "check-gpu", check_gpu_command)
    add_simulate_command(commands)
    add_install_command(commands)
    return console.run(parser, arguments)


def _configured(
    commands: console.Commands, name: str, action: console.Action, argument: str = "config"
) -> argparse.ArgumentParser:
    command = console.add_command(commands, name, action)
    metavar, meaning = _ARGUMENTS[argument]
    command.add_argument(argument, metavar=metavar, help=meaning)
    command.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a key, as in grpo.group_size=4",
    )
    return command
