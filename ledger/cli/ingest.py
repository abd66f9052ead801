"""The command that takes in an outside agent's log."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from ledger.cli.guard_options import add_guard_options, guards_from
from ledger.common import console
from ledger.common.text import counted
from ledger.common.validation import overridden, validated
from ledger.core.settings import Settings
from ledger.errors import LedgerError
from ledger.ingest.ingestion import Ingested, ingest
from ledger.rules import DEFAULT_RULES

_SHOWN_SKILLS = 10


def ingest_command(options: argparse.Namespace) -> None:
    """Turn an outside log into a ledger, or add what is new in it."""
    result = ingest(
        options.run,
        *options.logs,
        rules=options.rules,
        settings=validated(Settings, overridden({}, options.set), "--set"),
        embedder=options.embedder,
        guards=guards_from(options),
        mapped=dict(map(_field_and_key, options.map)),
        ignored=options.ignore,
        step_hours=options.step_hours,
        allow_mismatch=options.allow_mismatch,
    )
    console.show(result, lambda _: "\n".join(map(console.printable, _describe(result))), options.json)


def _field_and_key(given: str) -> tuple[str, str]:
    field, _, key = given.partition("=")
    if not key:
        raise LedgerError(f"--map takes FIELD=KEY, as in probability=p_shown, and not {given!r}.")
    return field, key


def _describe(result: Ingested) -> Iterator[str]:
    yield f"Added steps: {result.steps}, episodes: {result.episodes}, candidate skills: {result.skills}."
    if result.step_hours:
        yield f"The steps come from the timestamps: one every {result.step_hours:g} hours."
    if result.renamed_keys:
        yield f"Read {', '.join(f'{key} as {field}' for key, field in result.renamed_keys.items())}."
    if result.ignored_keys:
        yield f"Ignored keys: {', '.join(result.ignored_keys)}. --map FIELD=KEY reads one."
    if names := result.undeclared:
        shown = ", ".join(names[:_SHOWN_SKILLS]) + ", ..." * (len(names) > _SHOWN_SKILLS)
        yield f"Skills with no text in the log, which have their ids for one: {shown}."
    if result.repeats:
        yield f"{counted(result.repeats, 'record')} came again, and changed nothing."
    if result.reopened_step is not None:
        yield f"Step {result.reopened_step} had grown, so it was closed again."
    if result.uncounted_assignments:
        yield (
            f"{result.uncounted_assignments:,} assignments were of skills outside the library: they are "
            "stored, and left out of the statistics. `replay why` tells when a skill came or left."
        )
    yield from (f"Refused {name}. Guard: {guard}." for name, guard in result.refused.items())
    yield from _describe_lone_episodes(result)
    if result.waiting:
        yield (
            f"{counted(result.waiting, 'ungrouped episode')} will count once nearly all earlier ones have "
            "reported, or patience_hours has passed."
        )
    yield f"Skills in the library after step {result.last_step}: {result.library_size}."
    yield f"Head: {result.head}"


def _describe_lone_episodes(result: Ingested) -> Iterator[str]:
    if result.alone_in_group:
        yield (
            f"Groups of one episode compare nothing, and the log has {result.alone_in_group:,}. A group is "
            "several tries of one task. If each task comes once, leave the group out or give --ignore group, "
            "in a new run: ungrouped episodes are compared within their step."
        )
    if result.alone_in_step:
        yield (
            "An ungrouped episode that is alone in its step, family and policy compares nothing, and the log "
            f"has {result.alone_in_step:,}. If that is many, start a new run with longer steps."
        )


def add_commands(commands: console.Commands) -> None:
    command = console.add_command(commands, "ingest", ingest_command)
    add = command.add_argument
    add("run", metavar="RUN", help=console.RUN_HELP)
    add("logs", metavar="LOG", type=Path, nargs="+", help="JSON Lines or CSV, perhaps gzipped, or Parquet")
    add("--map", metavar="FIELD=KEY", action="append", default=[], help="read a field from this key")
    add("--ignore", metavar="KEY", action="append", default=[], help="do not read this key")
    add("--step-hours", metavar="H", type=float, help="the length of a step, if the log has none (24)")
    add("--allow-mismatch", action="store_true", help="go on if the injections do not fit their chances")
    add("--rules", metavar="NAME", default=DEFAULT_RULES, help="the rule set (%(default)s)")
    add("--set", metavar="NAME=VALUE", action="append", default=[], help="change a setting")
    add("--embedder", metavar="MODEL", help="embeds the skills that come without an embedding")
    add_guard_options(command)
