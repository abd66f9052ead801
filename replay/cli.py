"""The `replay` command."""

import argparse
import gc
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from ledger.common import console
from ledger.core.skills import LEVELS
from ledger.errors import LedgerError
from ledger.state.history import History
from ledger.storage.store import Store
from replay.compare.cli import add_compare_command
from replay.episode import add_episode_command
from replay.events import event_schema, list_events
from replay.overview.diff import diff, diff_as_text
from replay.overview.findings import summary_as_text
from replay.overview.gate import gate, gate_as_text
from replay.overview.listing import SORT_KEYS, SkillFilter, list_skills, skills_as_text
from replay.overview.state import state, state_as_text
from replay.overview.summary import summary
from replay.report.cli import add_report_command
from replay.sql.cli import add_sql_commands
from replay.state.names import find_skill
from replay.state.skills import STATUSES
from replay.state.verdicts import FINDINGS
from replay.verify.checks import verification_as_text
from replay.verify.verification import verify_run
from replay.whatif import whatif, whatif_as_text
from replay.why.comparison import comparisons_as_text, episodes_behind
from replay.why.explainer import WEIGHTIEST, Explainer
from replay.why.narration import narrate


@contextmanager
def _history(options: argparse.Namespace) -> Iterator[History]:
    with Store(options.run) as store:
        yield History(store, getattr(options, "position", None))


def summary_command(options: argparse.Namespace) -> None:
    """Which skills help, harm and can go, and the run on one screen."""
    with _history(options) as history:
        console.show(summary(history), summary_as_text, options.json)


def gate_command(options: argparse.Namespace) -> int:
    """Fail if a skill in use harms."""
    with _history(options) as history:
        result = gate(history)
    console.show(result, gate_as_text, options.json)
    return 0 if result.passed else 1


def state_command(options: argparse.Namespace) -> None:
    """The library after a step."""
    with _history(options) as history:
        console.show(state(history, options.step), partial(state_as_text, limit=options.top), options.json)


def skills_command(options: argparse.Namespace) -> None:
    """The skills, filtered and sorted."""
    wanted = SkillFilter(options.status, options.level, options.family, options.text, options.verdict)
    with _history(options) as history:
        skills = list_skills(history, options.step, wanted, options.sort, options.reverse)
    console.show(skills[: options.top], partial(skills_as_text, total=len(skills)), options.json)


def diff_command(options: argparse.Namespace) -> None:
    """What changed between two steps."""
    with _history(options) as history:
        result = diff(history, options.first, options.second)
    console.show(result, partial(diff_as_text, limit=options.top), options.json)


def why_command(options: argparse.Namespace) -> None:
    """A skill's verdict and costs, and why it stayed, left or was rejected."""
    with _history(options) as history:
        explainer = Explainer(history, options.step, None if options.all_comparisons else WEIGHTIEST)
        if options.comparison and options.skill is None:
            raise LedgerError("--comparison needs a SKILL.")
        if options.comparison and options.step is not None:
            raise LedgerError("--comparison names its own step, so leave out --step.")
        skill = None if options.skill is None else find_skill(history, explainer.library, options.skill)
        if skill and options.comparison:
            found = episodes_behind(history, skill, *options.comparison)
            console.show(found, comparisons_as_text, options.json)
            return
        why = explainer.explain(skill) if skill else explainer.most_telling()
        if why and options.by_policy:
            why = replace(why, policies=explainer.by_policy(why.id))
    console.show(why, lambda why: narrate(why) if why else "There are no skills.", options.json)


def whatif_command(options: argparse.Namespace) -> None:
    """The recorded evidence under other settings or rules."""
    with _history(options) as history:
        result = whatif(history, options.rules, options.set)
    console.show(result, partial(whatif_as_text, limit=options.top), options.json)


def verify_command(options: argparse.Namespace) -> int:
    """Whether the record holds: its chain, texts, assignments and decisions."""
    result = verify_run(options.run, options.head, options.rules)
    console.show(result.as_json(), lambda _: verification_as_text(result), options.json)
    return 0 if result.holds else 1


def events_command(options: argparse.Namespace) -> None:
    """The events themselves, as JSON Lines, or with --json as one list."""
    with _history(options) as history:
        if options.step not in (None, history.last_step + 1) and not options.set_aside:
            history.require_step(options.step)
        lines = map(json.dumps, list_events(history, options.step, set_aside=options.set_aside))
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


def _step_and_group(text: str) -> tuple[int, str | None]:
    step, _, group = text.partition(":")
    return _positive(step), group or None


def main(arguments: Sequence[str] | None = None) -> int:
    parser = console.Parser("replay", description="Read a skill ledger. Needs no model or network.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        name: str, action: console.Action, *, past: bool = False, top: str = ""
    ) -> argparse.ArgumentParser:
        command = console.add_command(commands, name, action)
        command.add_argument("run", metavar="RUN", help=console.RUN_HELP)
        if past:
            command.add_argument(
                "--step", type=int, metavar="N", help="after this step (the last closed one)"
            )
            command.add_argument(
                "--position",
                type=_positive,
                metavar="P",
                help="as it stood at this event, before later rewinds",
            )
        if top:
            command.add_argument("--top", type=_positive, metavar="N", help=f"print only N {top}")
        return command

    add("summary", summary_command)
    add("gate", gate_command)
    add("state", state_command, past=True, top="skills of each status")

    option = add("skills", skills_command, past=True, top="skills").add_argument
    option(
        "--status",
        type=str.lower,
        choices=STATUSES,
        action="append",
        default=[],
        help="may be repeated; by default, all but the rejected",
    )
    option("--verdict", type=str.lower, choices=FINDINGS, action="append", default=[], help="may be repeated")
    option("--level", type=str.lower, choices=LEVELS, help="only skills of this level")
    option("--family", metavar="NAME", help="only skills that are confined to this family")
    option("--text", metavar="WORDS", default="", help="all must occur in the skill's id or text")
    option("--sort", type=str.lower, choices=SORT_KEYS, default="admitted", help="figures go largest first")
    option("--reverse", action="store_true", help="sort the other way")

    option = add("diff", diff_command, top="skills of each section").add_argument
    option("first", metavar="A", type=int, help="a step")
    option("second", metavar="B", type=int, help="another step")

    option = add("why", why_command, past=True).add_argument
    option("skill", metavar="SKILL", nargs="?", help="its id or part of its title; else, the most telling")
    option("--by-policy", action="store_true", help="also its utility for each version of the policy")
    option("--all-comparisons", action="store_true", help=f"not only the {WEIGHTIEST} that weighed most")
    option("--comparison", type=_step_and_group, metavar="STEP[:GROUP]", help="the episodes behind it")

    option = add("whatif", whatif_command, top="skills").add_argument
    option("--rules", metavar="NAME", help="another rule set, or your own as MODULE:NAME")
    option("--set", metavar="NAME=VALUE", action="append", default=[], help="change a setting")

    option = add("verify", verify_command).add_argument
    option("--head", metavar="HASH", help="the hash that the run printed")
    option("--rules", metavar="MODULE:NAME", help="load the run's own rule set, to check its decisions too")
    add_episode_command(commands)
    add_sql_commands(commands)
    add_report_command(commands)
    add_compare_command(commands)

    option = add("events", events_command).add_argument
    option("--step", type=int, metavar="N", help="only this step's")
    option("--set-aside", action="store_true", help="those that were set aside instead")
    console.add_command(commands, "schema", schema_command)
    gc.set_threshold(100_000)  # a fifth of a long replay went on collecting, and events form no cycles
    return console.run(parser, arguments)
