"""Kills ingest and training at random instants, and compares each end with an undisturbed run's."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.comparison import essence
from benchmarks.synthetic import write_run
from ledger.errors import NoSuchRun
from ledger.storage.store import Store
from replay.verify import verify

Command = Callable[[str], Sequence[str]]
"""The command that writes to a given run."""


def program(name: str, *arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def kill_until_done(command: Command, run: str, wait: Callable[[], float]) -> Counter[str]:
    """Start the command again after each SIGKILL until it finishes, and verify what each kill leaves."""
    tally: Counter[str] = Counter()
    while True:
        try:
            subprocess.run(command(run), capture_output=True, check=True, timeout=wait())
            return tally
        except subprocess.TimeoutExpired:
            tally["kills"] += 1
        try:
            with Store(run) as store:
                tally["unverified"] += not verify(store).holds
                tally["kills_after_first_write"] += 1
        except NoSuchRun:
            pass


def weights(run: str) -> list[bytes]:
    return [file.read_bytes() for file in sorted(Path(run).glob("checkpoints/step-*/*.safetensors"))[-1:]]


def trial(
    command: Command, runs: Callable[[int], str], kills: int, share: float, seed: int = 0
) -> dict[str, int]:
    """Each kill comes at a uniformly random instant, up to `share` of the time that a whole run takes."""
    rng, start = random.Random(seed), time.perf_counter()
    subprocess.run(command(runs(0)), capture_output=True, check=True)
    longest = share * (time.perf_counter() - start)
    events, policy = essence(runs(0)), weights(runs(0))
    tally = Counter(dict.fromkeys(["runs", "kills", "kills_after_first_write", "unverified", "differing"], 0))
    while tally["kills_after_first_write"] < kills:
        tally["runs"] += 1
        run = runs(tally["runs"])
        tally.update(kill_until_done(command, run, lambda: rng.uniform(0, longest)))
        tally["differing"] += essence(run) != events or weights(run) != policy
        print(dict(tally), file=sys.stderr)
    return dict(tally)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ingest", type=int, default=200, help="kills of ingest (%(default)s)")
    parser.add_argument("--training", type=int, default=20, help="kills of the demo (%(default)s)")
    options = parser.parse_args()
    figures: dict[str, int] = {}
    with tempfile.TemporaryDirectory() as folder:
        if options.ingest:
            log = Path(folder, "log.jsonl")
            write_run(Path(folder, "source"), log, steps=20)
            tally = trial(
                lambda run: program("ledger", "ingest", run, log),
                lambda n: f"{folder}/ingest-{n}",
                options.ingest,
                0.9,
            )
            figures |= {f"ingest_{key}": value for key, value in tally.items()}
        if options.training:
            tally = trial(
                lambda run: program("trainer", "run", "demo", "--out", run, "--set", "checkpoints.every=5"),
                lambda n: f"{folder}/training-{n}",
                options.training,
                0.3,
            )
            figures |= {f"training_{key}": value for key, value in tally.items()}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
