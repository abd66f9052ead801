"""The command that tests a folder of skills on any agent."""

import argparse
import re
from pathlib import Path
from typing import TypeVar

from ledger.common import console
from ledger.common.validation import Strict, expanded, validated
from ledger.errors import LedgerError
from ledger.storage.location import locate
from ledger.trial.kept_folder import require_replaceable, write_kept
from ledger.trial.plan import TrialOptions, plan
from ledger.trial.progress import to_stderr
from ledger.trial.results import TrialResults
from ledger.trial.schedule import run_trial
from ledger.trial.shell import ShellOptions, shell_agent
from ledger.trial.skills import read_skills
from ledger.trial.tasks import read_tasks
from ledger.trial.text import plan_as_text, results_as_markdown, results_as_text

_M = TypeVar("_M", bound=Strict)


def trial_command(options: argparse.Namespace) -> int:
    """Test a folder of skills on any agent: which help, which harm, and which to keep."""
    limits, shell = _checked(TrialOptions, options), _checked(ShellOptions, options)
    if options.keep and options.against:
        raise LedgerError("--against tests changes, and finds no set to keep. Leave out --keep.")
    skills, tasks = read_skills(options.skills, options.against, options.allow), read_tasks(options.tasks)
    if options.keep:
        require_replaceable(options.keep, skills, [options.skills, locate(options.out).file])
    if not skills.tested:
        nothing = TrialResults.of_no_change(skills.commit)
        console.show(nothing, lambda _: "### Skills: none has changed", options.json)
        return 0
    if options.plan:
        console.show(plan(limits, skills, len(tasks)), plan_as_text, options.json)
        return 0
    # A task's files may be the very repository that holds the skills, the answers and the ledger.
    own = [options.skills, options.tasks, options.keep, locate(options.out).file and expanded(options.out)]
    with shell_agent(shell, [*filter(None, own)]) as agent:
        results = run_trial(skills, tasks, options.out, agent, limits, to_stderr)
    console.show(results, results_as_markdown if options.against else results_as_text, options.json)
    if options.keep:
        write_kept(skills, results.keep or (), options.keep)
        to_stderr(f"Wrote the set to keep to {options.keep}.")
    return 1 if results.regressions else 0


def _checked(model: type[_M], options: argparse.Namespace) -> _M:
    given = {name: value for name in model.model_fields if (value := getattr(options, name)) is not None}
    try:
        return validated(model, given, "trial")
    except LedgerError as error:
        flags = re.sub(
            "|".join(f"{name}:" for name in given), lambda m: f"--{m[0]}".replace("_", "-"), str(error)
        )
        raise LedgerError(flags) from None


def _path(text: str) -> Path:
    try:
        return expanded(text)
    except LedgerError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_commands(commands: console.Commands) -> None:
    option = console.add_command(commands, "trial", trial_command).add_argument
    option("skills", metavar="SKILLS", type=_path, help="a folder of skills")
    option("tasks", metavar="TASKS", type=_path, help="JSON Lines or CSV, with an id and a prompt for each")
    option("--out", metavar="RUN", required=True, help="the trial's ledger; the same one again goes on")
    option(
        "--agent", metavar="CMD", required=True, help="reads the prompt on standard input, and $SKILLS_DIR"
    )
    option("--grade", metavar="CMD", help="runs next in the same folder; else, the agent grades itself")
    option("--max-runs", type=int, metavar="N", help="for the whole trial (200)")
    option("--max-minutes", type=float, metavar="M", help="for this command")
    option("--max-cost", type=float, metavar="C", help="for the whole trial, by the runs' metric `cost`")
    option("--jobs", type=int, metavar="J", help="runs at once (1)")
    option("--timeout", type=float, metavar="SECONDS", help="for the agent, and again for the grader (600)")
    option("--per-run", type=int, metavar="N", help="the most tested skills in a run of a pair (10)")
    option("--seed", type=int, metavar="N", help="of the draws (0)")
    option("--keep", type=_path, metavar="FOLDER", help="write the set to keep there")
    option("--against", metavar="GIT-REF", help="test only what has changed since; fail on a regression")
    option(
        "--allow", metavar="PLACE", action="append", default=[], help="what is found there is no credential"
    )
    option("--plan", action="store_true", help="print the plan, and run nothing")
