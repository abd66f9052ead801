"""Methods compared with equal episodes and equal tuning. A run that has finished is never played again."""

import io
import json
import shutil
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from contextlib import redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import ClassVar, NamedTuple

from ledger.common.files import replacing
from ledger.common.text import table
from ledger.core.events import Mode
from replay.compare.intervals import margin
from trainer.config import Config
from trainer.evaluation.command import evaluate
from trainer.evaluation.target import EvalOptions
from trainer.run import train

OURS, GRPO = "ours", "grpo"
TUNING_SEED = 100

Success = Mapping[Mode, float]


class Tuning(NamedTuple):
    """Keys of `[grpo]`."""

    learning_rate: float
    imitation_weight: float = 0.0
    sdar_weight: float = 0.0
    kl_weight: float = 0.0


class Contender(NamedTuple):
    """`key` chooses the method or the rules."""

    key: str
    tunings: Sequence[Tuning]


class Entry(NamedTuple):
    contender: str
    tuning: Tuning
    seed: int


@dataclass(frozen=True)
class Contest(ABC):
    folder: Path
    steps: int
    contenders: ClassVar[Mapping[str, Contender]]

    @abstractmethod
    def config(self, seed: int, keys: Sequence[str]) -> Config: ...

    def play(self, entry: Entry) -> Success:
        """The ledger stays, with `result.json` beside it. The weights do not."""
        run = self.folder / "_".join(
            [entry.contender, *(f"{each:g}" for each in entry.tuning), str(entry.seed)]
        )
        if not (result := run / "result.json").exists():
            keys = [
                self.contenders[entry.contender].key,
                f"seed={entry.seed}",
                f"steps={self.steps}",
                f"patience={self.steps + 1}",
                f"label={entry.contender}",
                *(f"grpo.{name}={value}" for name, value in entry.tuning._asdict().items()),
            ]
            config, start = self.config(entry.seed, keys), time.process_time()
            with redirect_stderr(io.StringIO()):
                checkpoint = train(config, run).checkpoint
                scores = evaluate(EvalOptions(str(run), trusts_run=True)).scores
            found = {each.mode: each.overall.success for each in scores}
            with replacing(result) as partial:
                seconds = round(time.process_time() - start, 1)
                partial.write_text(json.dumps({"steps": self.steps, "success": found, "seconds": seconds}))
            shutil.rmtree(Path(checkpoint).parent)
        saved = json.loads(result.read_text())
        if saved["steps"] != self.steps:
            sys.exit(f"{run} has {saved['steps']} steps. Give another --out.")
        success: Success = saved["success"]
        print(run.name, *(f"{mode} {share:.1%}" for mode, share in success.items()), file=sys.stderr)
        return success

    def tuned(self, names: Sequence[str], workers: Executor) -> dict[str, Tuning]:
        """For each contender, the trial with the best success without skills."""
        options = {name: self.contenders[name].tunings for name in names}
        entries = [Entry(name, each, TUNING_SEED) for name in names for each in options[name]]
        entries = [each for each in entries if len(options[each.contender]) > 1]
        trials = dict(zip(entries, workers.map(self.play, entries), strict=True))

        def best(name: str) -> Tuning:
            return max(options[name], key=lambda each: trials[Entry(name, each, TUNING_SEED)]["free"])

        return {name: best(name) if len(options[name]) > 1 else options[name][0] for name in names}

    def results(self, chosen: Mapping[str, Tuning], seeds: int, workers: Executor) -> dict[Entry, Success]:
        entries = [Entry(name, tuning, seed) for seed in range(seeds) for name, tuning in chosen.items()]
        return dict(zip(entries, workers.map(self.play, entries), strict=True))


def over_seeds(results: Mapping[Entry, Success], contender: str, mode: Mode) -> list[float]:
    return [each[mode] for entry, each in results.items() if entry.contender == contender and mode in each]


def figures(results: Mapping[Entry, Success]) -> dict[str, float | None]:
    """Ours without skills, and its lead over each of the others, paired by seed."""
    free = {entry.contender: over_seeds(results, entry.contender, "free") for entry in results}
    ours = free.pop(OURS)
    found: dict[str, float | None] = {"free_success": fmean(ours)}
    if any(free.get(GRPO, ())):
        found["ratio_to_grpo"] = fmean(ours) / fmean(free[GRPO])
    for rival, theirs in free.items():
        leads = [own - other for own, other in zip(ours, theirs, strict=True)]
        name = f"lead_over_{rival.replace('-', '_')}"
        found |= {name: fmean(leads), f"{name}_margin": margin(leads)}
    return found


def report(chosen: Mapping[str, Tuning], results: Mapping[Entry, Success]) -> None:
    def cell(contender: str, mode: Mode) -> str:
        shares = [100 * share for share in over_seeds(results, contender, mode)]
        return f"{fmean(shares):.0f} ± {margin(shares):.0f}" if shares else ""

    rows = [
        [name, *(f"{each:g}" for each in tuning), cell(name, "assisted"), cell(name, "free")]
        for name, tuning in chosen.items()
    ]
    header = ["Success in %", "Learning rate", "Imitation", "SDAR", "KL", "With skills", "Without"]
    print(table(header, rows), file=sys.stderr)
    print(json.dumps({key: value and round(value, 4) for key, value in figures(results).items()}))
