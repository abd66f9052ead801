"""The `ledger` command."""

import argparse
import getpass
from collections.abc import Sequence
from pathlib import Path

from ledger import console
from ledger.acts import submit
from ledger.ingest import Ingested, ingest
from ledger.rules import DEFAULT_RULES
from ledger.settings import Settings
from ledger.validation import overridden, validated
from ledger.writer import Request


def ingest_command(options: argparse.Namespace) -> None:
    """Turn an outside log into a ledger, or add what is new in it."""
    settings = validated(Settings, overridden({}, options.set), "--set")
    result = ingest(
        options.run, options.log, rules=options.rules, settings=settings, embedder=options.embedder
    )
    console.show(result, _describe, options.json)


def _describe(result: Ingested) -> str:
    lines = [f"Added steps: {result.steps}, episodes: {result.episodes}, candidate skills: {result.skills}."]
    if result.reopened_step is not None:
        lines.append(f"Step {result.reopened_step} had grown, so it was set aside and closed again.")
    if result.uncounted_assignments:
        lines.append(
            f"{result.uncounted_assignments} assignments were of skills outside the library: "
            "they are stored, and left out of the statistics."
        )
    lines.append(f"Skills in the library after step {result.last_step}: {result.library_size}.")
    return "\n".join([*lines, f"Head: {result.head}"])


def quarantine_command(options: argparse.Namespace) -> None:
    """Stop a skill's use, from the next step of a run that is training."""
    _act(options, "quarantine")


def release_command(options: argparse.Namespace) -> None:
    """End a skill's quarantine."""
    _act(options, "release")


def _act(options: argparse.Namespace, act: str) -> None:
    author = options.author or getpass.getuser()
    request = validated(
        Request, {"act": act, "skill": options.skill, "author": author, "reason": options.reason}, act
    )
    applied = submit(options.run, request)
    when = "has taken effect" if applied else "waits in the inbox, and takes effect before the next step"
    text = f"The {act} of {console.printable(request.skill)} {when}."
    console.show({"act": act, "skill": request.skill, "applied": applied}, lambda _: text, options.json)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = console.Parser("ledger", description="Write to a skill ledger.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = console.add_command(commands, "ingest", ingest_command)
    command.add_argument("run", metavar="RUN", help=console.RUN_HELP)
    command.add_argument("log", metavar="LOG", type=Path, help="JSON Lines of skills and episodes")
    command.add_argument("--rules", metavar="NAME", default=DEFAULT_RULES, help="the rule set (%(default)s)")
    command.add_argument("--set", metavar="NAME=VALUE", action="append", default=[], help="change a setting")
    command.add_argument(
        "--embedder", metavar="MODEL", help="embeds the skills that come without an embedding"
    )

    for name, action in (("quarantine", quarantine_command), ("release", release_command)):
        command = console.add_command(commands, name, action)
        command.add_argument("run", metavar="RUN", help=console.RUN_HELP)
        command.add_argument("skill", metavar="SKILL", help="the skill's id")
        command.add_argument("--reason", required=True, help="why, for the record")
        command.add_argument("--author", help="who acts (your login name)")
    return console.run(parser, arguments)
