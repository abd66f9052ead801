"""The auditor's commands, on a simulated run of the paper's size."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

import duckdb

from benchmarks.synthetic import PAPER_STEPS, write_run
from benchmarks.timing import child_cpu_seconds, parsed
from ledger.state.history import History
from ledger.storage.store import Store
from replay.sql.audit import AUDITS, audit_query
from replay.sql.connection import connect
from replay.sql.engine import literal
from replay.sql.reference import VIEWS

_Key = TypeVar("_Key")
_Action = Callable[[], object]

_QUERY = "SELECT skill, avg(success::INTEGER) FROM assignments WHERE injected GROUP BY skill"
_REPLAY = "import sys; from replay.cli import main; sys.exit(main())"
_BARE_DUCKDB = "import sys, duckdb; [duckdb.execute(each).fetchall() for each in sys.argv[1:]]"


def simulated_run(folder: Path, steps: int) -> Path:
    """Built once. It gets its name when it is whole, so an interrupted build is never reused."""
    run, unfinished = folder / f"simulated-{steps}", folder / f"simulated-{steps}.partial"
    if not run.exists():
        print(f"Building a simulated run of {steps} steps.", file=sys.stderr)
        shutil.rmtree(unfinished, ignore_errors=True)
        write_run(unfinished, Path(os.devnull), steps)
        unfinished.rename(run)
    return run


def python(program: str, *arguments: object) -> None:
    subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], stdout=subprocess.DEVNULL, check=True
    )


def replay(*arguments: object) -> _Action:
    return partial(python, _REPLAY, *arguments)


def median_seconds(actions: Mapping[_Key, _Action], rounds: int) -> dict[_Key, float]:
    """Of CPU time, theirs and their processes'. The actions take turns, to meet the same machine."""
    times: dict[_Key, list[float]] = {key: [] for key in actions}
    for _ in range(rounds):
        for key, action in actions.items():
            start = time.process_time() + child_cpu_seconds()
            action()
            times[key].append(time.process_time() + child_cpu_seconds() - start)
    return {key: statistics.median(each) for key, each in times.items()}


def commands(run: Path, report: Path) -> dict[str, _Action]:
    """`why` is asked about the skill with the longest record. `sql_cold` fills the cache for the rest."""
    with Store(run) as store:
        library = History(store).library()
    skill = max(library.members.values(), key=lambda skill: skill.statistics.exposure)
    return {
        "state": replay("state", run),
        "why": replay("why", run, skill.id),
        "summary": replay("summary", run),
        "diff": replay("diff", run, library.step // 2, library.step),
        "whatif": replay("whatif", run, "--set", "confidence=1"),
        "sql_cold": replay("sql", run, _QUERY, "--rebuild"),
        "sql_warm": replay("sql", run, _QUERY),
        "audit": replay("audit", run),
        "report": replay("report", run, "--out", report),
    }


def against_one_step(why: _Action, one_step: Path, rounds: int) -> dict[str, float]:
    seconds = median_seconds({"why": why, "state": replay("state", one_step)}, rounds)
    return {"one_step_state_seconds": seconds["state"], "why_ratio": seconds["why"] / seconds["state"]}


def against_parquet(run: Path, folder: Path, rounds: int) -> dict[str, float]:
    """`audit_query_ratio` is the worst audit's, on open connections. `audit_process_ratio` is the whole
    of `replay audit` against a Python that imports only DuckDB and runs the same queries."""
    replay("views", run, "--export", folder)()
    views = ";".join(f"CREATE VIEW {view} AS FROM {literal(folder / f'{view}.parquet')}" for view in VIEWS)
    queries = {name: audit_query(name) for name in AUDITS}
    with connect(run) as ours, duckdb.connect() as theirs:
        theirs.execute(views)
        sides = {"cache": ours, "parquet": theirs}
        actions: dict[tuple[str, str], _Action] = {
            (name, side): partial(_fetch, connection, query)
            for name, query in queries.items()
            for side, connection in sides.items()
        }
        seconds = median_seconds(actions, rounds)
    bare = partial(python, _BARE_DUCKDB, views, *queries.values())
    processes = median_seconds({"cache": replay("audit", run), "parquet": bare}, rounds)
    return {
        **{f"audit_queries_{side}_seconds": sum(seconds[name, side] for name in AUDITS) for side in sides},
        "audit_query_ratio": max(seconds[name, "cache"] / seconds[name, "parquet"] for name in AUDITS),
        "audit_process_ratio": processes["cache"] / processes["parquet"],
    }


def _fetch(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    connection.execute(query).fetchall()


def measure(runs: Path, scratch: Path, steps: int, rounds: int) -> dict[str, float]:
    one_step, run, report = simulated_run(runs, 1), simulated_run(runs, steps), scratch / "report.html"
    actions = commands(run, report)
    return {
        "simulated_steps": steps,
        **{f"{name}_seconds": seconds for name, seconds in median_seconds(actions, rounds).items()},
        "report_megabytes": report.stat().st_size / 1e6,
        **against_one_step(actions["why"], one_step, 3 * rounds),
        **against_parquet(run, scratch / "parquet", 3 * rounds),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=PAPER_STEPS, help="the run's length")
    parser.add_argument("--rounds", type=int, default=3, help="timings behind each median")
    parser.add_argument("--runs", type=Path, metavar="FOLDER", help="keep the runs here, and reuse them")
    options = parsed(parser, steps=4, rounds=1)
    if min(options.steps, options.rounds) < 1:
        parser.error("--steps and --rounds must be at least 1")
    with tempfile.TemporaryDirectory() as name:
        os.environ["XDG_CACHE_HOME"] = name
        figures = measure(options.runs or Path(name), Path(name), options.steps, options.rounds)
    print(json.dumps({key: round(value, 3) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
