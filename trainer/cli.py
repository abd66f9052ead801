"""The `trainer` command."""

import argparse
from collections.abc import Sequence

from ledger import console
from trainer.config import load_config
from trainer.run import Trained, train


def run_command(options: argparse.Namespace) -> None:
    """Train, or resume from the run's last checkpoint."""
    console.show(train(load_config(options.config, options.set), options.out), _describe, options.json)


def _describe(trained: Trained) -> str:
    return f"Trained for {trained.steps} steps.\nPolicy: {trained.checkpoint}\nHead: {trained.head}"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = console.Parser("trainer", description="Train a policy and its skill library.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    command = console.add_command(commands, "run", run_command)
    command.add_argument("config", metavar="CONFIG", help="a TOML file, or a shipped preset such as demo")
    command.add_argument("--out", metavar="RUN", required=True, help=console.RUN_HELP)
    command.add_argument(
        "--set",
        metavar="KEY=VALUE",
        action="append",
        default=[],
        help="change a key, as in grpo.group_size=4",
    )
    return console.run(parser, arguments)
