"""The `replay` command."""

import argparse
import json
import sys
from collections.abc import Sequence
from functools import partial

from ledger import console
from ledger.history import History
from ledger.storage.store import Store
from replay.checks import report_as_text
from replay.listing import event_schema, listing
from replay.narration import narrate
from replay.state import state, state_as_text
from replay.verify import verify
from replay.why import examples, why


def state_command(options: argparse.Namespace) -> None:
    """The library after a step."""
    with Store(options.run) as store:
        result = state(History(store, options.position), options.step)
    console.show(result, partial(state_as_text, limit=options.top), options.json)


def why_command(options: argparse.Namespace) -> None:
    """Why a skill was kept, retired, removed, evicted or rejected."""
    with Store(options.run) as store:
        history = History(store, options.position)
        if options.skill is not None:
            console.show(why(history, options.skill, options.step), narrate, options.json)
        else:
            results = [why(history, skill, options.step) for skill in examples(history, options.step)]
            rule = f"\n\n{'-' * 100}\n\n"
            console.show(
                results, lambda each: rule.join(map(narrate, each)) or "There are no skills.", options.json
            )


def verify_command(options: argparse.Namespace) -> int:
    """Whether the record holds: its chain, texts, assignments and decisions."""
    with Store(options.run) as store:
        report = verify(store, options.head)
    console.show(report.as_json(), report_as_text, options.json)
    return 0 if report.holds else 1


def events_command(options: argparse.Namespace) -> None:
    """The events themselves, as JSON Lines, or with --json as one list."""
    with Store(options.run) as store:
        lines = map(json.dumps, listing(History(store), options.step, set_aside=options.set_aside))
        if options.json:
            print("[")
            sys.stdout.writelines(f"{',' if number else ''}{line}\n" for number, line in enumerate(lines))
            print("]")
        else:
            sys.stdout.writelines(f"{line}\n" for line in lines)


def schema_command(options: argparse.Namespace) -> None:
    """The JSON Schema of an event."""
    console.show(event_schema(), partial(json.dumps, indent=2), options.json)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("replay", description="Read a skill ledger. Needs no model or network.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(name: str, action: console.Action) -> argparse.ArgumentParser:
        command = console.add_command(commands, name, action)
        command.add_argument("run", metavar="RUN", help=console.RUN_HELP)
        return command

    state_parser, why_parser = add("state", state_command), add("why", why_command)
    state_parser.add_argument("--top", type=_positive, metavar="N", help="print only N skills of each status")
    why_parser.add_argument(
        "skill", metavar="SKILL", nargs="?", help="its id; without it, one skill of each fate"
    )
    for command in (state_parser, why_parser):
        command.add_argument("--step", type=int, metavar="N", help="after this step (the last closed one)")
        command.add_argument(
            "--position",
            type=_positive,
            metavar="P",
            help="as the ledger stood at this event, before later rewinds",
        )
    add("verify", verify_command).add_argument("--head", metavar="HASH", help="the hash that the run printed")
    events_parser = add("events", events_command)
    events_parser.add_argument("--step", type=int, metavar="N", help="only this step's")
    events_parser.add_argument("--set-aside", action="store_true", help="those that were set aside instead")
    console.add_command(commands, "schema", schema_command)
    return console.run(parser, arguments)
