"""A trial of a dozen rules with which SmolLM2 routes bank customers' messages, beside their true effects.

From the checkout: python -m examples.trial_banking runs/banking [--data BANKING77] [--truth]
"""

import argparse
import random
import sys
from collections import deque
from itertools import chain, compress, product
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue

from ledger import Turn
from ledger.common import console
from ledger.common.text import table
from ledger.common.validation import validated
from ledger.core.outcomes import Outcome
from ledger.state.history import History
from ledger.storage.store import Store
from ledger.trial.agents import Exchange, Job, JobResult
from ledger.trial.plan import TrialOptions
from ledger.trial.progress import to_stderr
from ledger.trial.results import TrialResults
from ledger.trial.runs import PAIR, groups_of, read_runs
from ledger.trial.schedule import run_trial
from ledger.trial.skills import read_skills
from ledger.trial.tasks import TrialTask
from ledger.trial.text import results_as_text

from .answers import OWN_MESSAGES, Answers, banking77

SKILLS = Path(__file__).with_name("skills")


class RoutingAgent:
    """It runs in this process, so that the model is loaded once. It samples a queue at temperature 1."""

    jobs = 1

    def __init__(self, answers: Answers, seed: int) -> None:
        self._answers, self._seed = answers, seed
        self.terms: dict[str, JsonValue] = {"answers": answers.name}

    def play(self, exchange: Exchange) -> None:
        waiting = deque(exchange([], 1))
        while waiting:
            result = self._route(waiting.popleft())
            waiting += exchange([result], 1 - len(waiting))

    def _route(self, job: Job) -> JobResult:
        chances = self._answers.chances(job.skills)[place := int(job.task.id)]
        [queue] = random.Random(f"{self._seed} {job.id}").choices([*chances], [*chances.values()])
        outcome = Outcome(success=queue == self._answers.messages[place].queue)
        return JobResult(job, outcome, [Turn(queue, skills=[*job.skills])])


def success_table(answers: Answers) -> NDArray[np.float64]:
    """The mean chance of the right queue. Each rule has an axis, with a place without it and one with."""
    sets = [[*compress(answers.rules, flags)] for flags in product((0, 1), repeat=len(answers.rules))]
    means = []
    for number, given in enumerate(sets):
        if number % 256 == 0:
            to_stderr(f"The truth: {number:,} of {len(sets):,} sets of rules.")
        chances = zip(answers.chances(given), answers.messages, strict=True)
        means.append(np.mean([each[message.queue] for each, message in chances]))
    return np.reshape(means, (2,) * len(answers.rules))


def effects_as_met(success: NDArray[np.float64], rules: list[str], run: Path) -> dict[str, float]:
    """What a verdict is about: a rule's effect beside the other rules that its runs were given."""
    with Store(run) as store:
        pairs = groups_of(read_runs(History(store)), PAIR)
    gains, weights = dict.fromkeys(rules, 0.0), dict.fromkeys(rules, 0.0)
    for run_of_pair in chain.from_iterable(pairs):
        for name in run_of_pair.drawn:
            place = tuple(slice(None) if each == name else int(each in run_of_pair.given) for each in rules)
            without, with_it = success[place]
            gains[name] += run_of_pair.weight * (with_it - without)
            weights[name] += run_of_pair.weight
    return {name: gains[name] / weights[name] for name in rules if weights[name]}


def truth_as_text(results: TrialResults, answers: Answers, run: Path) -> str:
    success, rules = success_table(answers), [*answers.rules]
    as_met, rows = effects_as_met(success, rules, run), []
    for skill in results.skills:
        overall = np.diff(success, axis=rules.index(skill.id)).mean()
        low, high = (f"{100 * each:+.1f}" for each in skill.interval)
        truth = (f"{100 * each:+.1f}" for each in (as_met.get(skill.id, np.nan), overall))
        rows.append([skill.id, skill.verdict, f"{low} to {high}", str(skill.decided_after or ""), *truth])
    kept = success[tuple(int(name in (results.keep or ())) for name in rules)]
    return (
        table(["rule", "verdict", "interval", "runs", "truth as met", "truth over all sets"], rows)
        + f"\n\nTrue success: {kept:.1%} with the set to keep, {success.flat[-1]:.1%} with all the rules, "
        f"{success.flat[0]:.1%} with none, and {success.max():.1%} with the best of all sets."
    )


def example(options: argparse.Namespace) -> None:
    skills = read_skills(SKILLS)
    messages = banking77(options.data, options.messages) if options.data else OWN_MESSAGES
    rules = {name: skill.text.principle for name, skill in skills.tested.items()}
    answers = Answers(options.answers or options.out, rules, messages, options.dtype)
    tasks = [TrialTask(id=str(place), prompt=message.text) for place, message in enumerate(messages)]
    limits = validated(TrialOptions, {"max_runs": options.max_runs, "seed": options.seed}, "The options")
    results = run_trial(skills, tasks, options.out, RoutingAgent(answers, options.seed), limits, to_stderr)
    print(results_as_text(results))
    if options.truth:
        print(f"\n{truth_as_text(results, answers, options.out)}")


def main(arguments: list[str] | None = None) -> int:
    parser = console.Parser("trial_banking", description=__doc__)
    parser.add_argument("out", type=Path, help="the trial's ledger")
    parser.add_argument("--data", type=Path, help="Banking77's folder, or a CSV file of it")
    parser.add_argument(
        "--messages", type=int, default=2, choices=range(1, 21), metavar="N", help="for each queue"
    )
    parser.add_argument("--max-runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument(
        "--answers", type=Path, help="the folder that keeps the model's answers (the ledger's)"
    )
    parser.add_argument(
        "--truth", action="store_true", help="also ask the model about all 4,096 sets of rules"
    )
    parser.set_defaults(action=example)
    return console.run(parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
