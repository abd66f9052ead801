"""The rules and their verdicts against planted truth, in shipped and random worlds. All is simulated."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from benchmarks.random_worlds import EPISODES_TO_CALL, FAMILIES, random_world
from benchmarks.unstored import simulate_unstored
from ledger.common.validation import overridden
from trainer.config.toml_files import shipped
from trainer.simulation.figures import Figure, Ratio, fates_by_kind, over_seeds, pooled_figures
from trainer.simulation.results import RunResult, VerdictHistory
from trainer.simulation.world import WORLDS, World, load_world

FIRST_SEED = 200
"""The rules were tuned on seeds below this, and on the random worlds that those give."""
ARMS = {
    "calibrated": ["rules=calibrated"],
    "paper": ["rules=paper"],
    "calibrated, no exits": ["rules=calibrated", "ledger.advisory=true"],
    "paper, no exits": ["rules=no-management"],
}
OURS, BASELINE = "calibrated", "paper"
WORLDS_A_SEED = {
    "only useless": 20,
    "mixed": 6,
    "15 points": 10,
    "gain goes, groups": 4,
    "gain goes, traffic": 4,
}
"""Of each random family. Any other has one."""
LAPSES_WITHIN = {"gain goes, groups": 2000, "gain goes, traffic": 5000}
"""The stated delays, in episodes whose task retrieves the skill."""
POWER = "power"
"""This world measures removal alone, and counts towards neither value nor harm."""
QUICK_WORLDS = ("corrections", "fading", POWER, "traffic")
_RESULT = TypeAdapter(RunResult)

Runs = Mapping[str, Sequence[RunResult]]
"""One arm's results, by world or family and then by seed."""


class Job(NamedTuple):
    world: str
    arm: str
    seed: int
    folder: Path


def result_of(job: Job) -> RunResult:
    file = job.folder / f"{job.world}, {job.arm}, {job.seed}.json".replace("%", "")
    if not file.exists():
        world = random_world(job.world, job.seed) if job.world in FAMILIES else load_world(job.world)
        world = World.model_validate(overridden(world.model_dump(exclude_unset=True), ARMS[job.arm]))
        staged = file.with_suffix(".part")
        staged.write_bytes(_RESULT.dump_json(simulate_unstored(world, job.seed)))
        staged.replace(file)
        print(file.stem, file=sys.stderr)
    return _RESULT.validate_json(file.read_bytes())


def jobs_of(seed: int, worlds: Iterable[str], arms: Iterable[str], folder: Path) -> Iterator[Job]:
    yield from (Job(world, arm, seed, folder) for world in worlds for arm in arms)
    for family in FAMILIES:
        for number in range(100 * seed, 100 * seed + WORLDS_A_SEED.get(family, 1)):
            for arm in (OURS, BASELINE) if family == "mixed" else (OURS,):
                yield Job(family, arm, number, folder)


def worst(runs: Runs, name: str) -> dict[str, Any]:
    by_world = {world: pooled_figures(results)[name] for world, results in runs.items()}
    world = max(by_world, key=lambda each: (abs(by_world[each].value or 0), by_world[each].whole))
    return {"world": world, **by_world[world]._asdict()}


def ratio(ours: Runs, theirs: Runs, name: str, our_name: str | None = None) -> Figure:
    """Of sums over the worlds, paired by seed. Only the seeds that both have count."""

    def sums(runs: Runs, name: str) -> list[float]:
        by_seed = zip(*(results for world, results in runs.items() if world != POWER), strict=True)
        return [sum(getattr(result, name) for result in results) for results in by_seed]

    return over_seeds(list(map(Ratio, sums(ours, our_name or name), sums(theirs, name))))


def share(results: Iterable[RunResult], count: Callable[[VerdictHistory], Ratio]) -> dict[str, Any]:
    """Among the skills of the kind "strong"."""
    counts = ([count(each.verdicts) for each in result.skills if each.kind == "strong"] for result in results)
    totals = [Ratio(sum(each.part for each in run), sum(each.whole for each in run)) for run in counts]
    return over_seeds(totals)._asdict()


def called_in_time(results: Sequence[RunResult]) -> dict[str, Any]:
    calls = [each.verdicts for result in results for each in result.skills if each.kind == "strong"]
    times = [each.called_after for each in calls if each.called_after is not None]
    found = share(
        results,
        lambda each: Ratio(each.called_after is not None and each.called_after <= EPISODES_TO_CALL, 1),
    )
    return found | {"median_episodes": median(times) if times else None}


def outliving(results: Sequence[RunResult], delay: int) -> dict[str, Any]:
    times = [each.verdicts.outlived for result in results for each in result.skills]
    known = [each for each in times if each is not None]
    found = share(results, lambda each: Ratio((each.outlived or 0) > delay, each.outlived is not None))
    return found | {"delay": delay, "median_episodes": median(known) if known else None}


def on_verdicts(runs: Runs) -> dict[str, Any]:
    every = [result for results in runs.values() for result in results]
    return {
        "useless_called": pooled_figures(runs["only useless"])["useless_called"]._asdict(),
        "false_verdict_rate": pooled_figures(runs["mixed"])["false_verdict_rate"]._asdict(),
        "false_verdict_rate, all worlds": pooled_figures(every)["false_verdict_rate"]._asdict(),
        "missed_interval_rate": pooled_figures(every)["missed_interval_rate"]._asdict(),
        "missed_interval_rate, worst world": worst(runs, "missed_interval_rate"),
        "served_share": pooled_figures(runs["gain goes, traffic"])["served_share"]._asdict(),
        **{f"outliving, {name}": outliving(runs[name], delay) for name, delay in LAPSES_WITHIN.items()},
        **{f"called, {name}": called_in_time(runs[name]) for name in FAMILIES if "points" in name},
    }


def by_agent(done: Iterable[tuple[Job, RunResult]]) -> dict[str, Any]:
    """The family "15 points" again, apart for groups and traffic, and for passes and scores."""
    parts = defaultdict(list)
    for job, result in done:
        if job.world == "15 points":
            world = random_world(job.world, job.seed)
            kind = "traffic" if world.traffic else "groups", "scores" if world.score_noise else "passes"
            parts[", ".join(kind)].append(result)
    return {f"called, 15 points, {kind}": called_in_time(results) for kind, results in sorted(parts.items())}


def on_rules(runs: Runs, baseline: Runs) -> dict[str, Any]:
    def only(these: Runs, *, random: bool) -> Runs:
        return {name: these[name] for name in these if (name == "mixed" if random else name not in FAMILIES)}

    found = {
        "false_removal_rate": worst(runs, "false_removal_rate"),
        "false_retirement_rate": worst(runs, "false_retirement_rate"),
        "power": pooled_figures(runs[POWER])["harmful_removed"]._asdict(),
    }
    for suffix, random in [("", False), (", random worlds", True)][: 1 + ("mixed" in runs)]:
        pair = only(runs, random=random), only(baseline, random=random)
        found[f"value_ratio{suffix}"] = ratio(*pair, "gain")._asdict()
        found[f"value_ceiling{suffix}"] = ratio(*pair, "gain", "best_gain")._asdict()
        found[f"harm_ratio{suffix}"] = ratio(*pair, "harmful_injections")._asdict()
    return found


def details(results: Sequence[RunResult]) -> dict[str, Any]:
    kinds = {kind: fates._asdict() for kind, fates in fates_by_kind(results).items()}
    return {name: figure._asdict() for name, figure in pooled_figures(results).items()} | {"kinds": kinds}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--seeds", type=int, default=3)
    add("--first-seed", type=int, default=FIRST_SEED)
    add("--other-seeds", type=int, default=1, help="for the arms other than calibrated and paper")
    add("--quick", action="store_true", help="one seed, two arms and four of the shipped worlds")
    add("--workers", type=int, help="by default one for each core")
    add(
        "--out",
        type=Path,
        default=Path("runs/rules"),
        help="keeps each run's result, so that a stopped benchmark goes on; empty it when the rules change",
    )
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    worlds = QUICK_WORLDS if options.quick else list(shipped(WORLDS))
    seeds = range(options.first_seed, options.first_seed + (1 if options.quick else options.seeds))
    with_all_arms = seeds[: 0 if options.quick else options.other_seeds]
    jobs = [
        job
        for seed in seeds
        for job in jobs_of(seed, worlds, ARMS if seed in with_all_arms else (OURS, BASELINE), options.out)
    ]
    results: defaultdict[str, defaultdict[str, list[RunResult]]] = defaultdict(lambda: defaultdict(list))
    with ProcessPoolExecutor(options.workers) as pool:
        done = list(zip(jobs, pool.map(result_of, jobs), strict=True))
    for job, result in done:
        results[job.arm][job.world].append(result)
    arms = {arm: on_rules(runs, results[BASELINE]) for arm, runs in results.items()}
    verdicts = on_verdicts(results[OURS]) | by_agent(done)
    report = {key: figure["value"] for key, figure in (arms[OURS] | verdicts).items()} | {
        "simulated": True,
        "seeds": list(seeds),
        "verdicts": verdicts,
        "arms": arms,
        "worlds": {
            world: {arm: details(runs[world]) for arm, runs in results.items() if world in runs}
            for world in results[OURS]
        },
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
