"""An outside log into a ledger. What the ledger has already adds nothing."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import Field, JsonValue

from ledger.common.validation import Strict, validated
from ledger.core import events as ev
from ledger.core.candidates import Candidate, Origin
from ledger.core.commands import Begin
from ledger.core.settings import Settings
from ledger.errors import NoSuchRun
from ledger.guards import BUILT_IN_ONLY, Guards
from ledger.ingest.keys import Keys
from ledger.ingest.log import Log
from ledger.ingest.parser import SkillLine
from ledger.ingest.plan import IngestPlan
from ledger.ingest.recorded import Recorded
from ledger.ingest.sorter import Sorter
from ledger.retrieval.embedding import CachedEmbedder
from ledger.rules import DEFAULT_RULES, load_rules, rule_set
from ledger.state.episodes import without_repeats
from ledger.state.facts import Facts
from ledger.state.history import History
from ledger.state.library import OUTSIDE_AUTHOR
from ledger.state.open_episodes import OpenEpisodes
from ledger.storage.location import Run
from ledger.storage.store import Store
from ledger.writing.batch import Batch
from ledger.writing.writer import Writer

_GROWN = "the log's last step has grown"


class Periods(Strict):
    """How a run's steps follow from timestamps. `first_period` is its step 1, counted from 1970."""

    step_hours: float = Field(default=24.0, ge=0.001, le=100_000)
    first_period: int | None = None


@dataclass
class Ingested:
    """What this call added, then where the run stands.

    `refused` gives the guard that each refused skill failed. `undeclared` skills came only in rows of
    assignments. `repeats` are records that said again what was known. `alone_in_group` and `alone_in_step`
    count the log's episodes that are compared with none. `waiting` ungrouped episodes do not count yet.
    """

    steps: int = 0
    episodes: int = 0
    skills: int = 0
    uncounted_assignments: int = 0
    refused: dict[str, str] = field(default_factory=dict)
    undeclared: list[str] = field(default_factory=list)
    renamed_keys: dict[str, str] = field(default_factory=dict)
    ignored_keys: list[str] = field(default_factory=list)
    repeats: int = 0
    alone_in_group: int = 0
    alone_in_step: int = 0
    step_hours: float | None = None
    reopened_step: int | None = None
    waiting: int = 0
    last_step: int = 0
    library_size: int = 0
    head: str = ""


def ingest(
    run: Run,
    *paths: Path,
    rules: str = DEFAULT_RULES,
    settings: Settings | None = None,
    embedder: str | None = None,
    guards: Guards = BUILT_IN_ONLY,
    mapped: Mapping[str, str] | None = None,
    ignored: Sequence[str] = (),
    step_hours: float | None = None,
    allow_mismatch: bool = False,
) -> Ingested:
    """`mapped` gives the log's key for a field, and `ignored` keys are not read."""
    load_rules(rules)
    settings, keys = rule_set(rules, settings or Settings()).settings, Keys(mapped, ignored)
    earlier = _config_of(run)
    periods = _periods(earlier or {}, step_hours)
    model = CachedEmbedder(embedder) if embedder else None
    with ExitStack() as stack:
        log = Log(paths, keys, stack.enter_context(closing(Sorter())), periods.step_hours)
        first = periods.first_period or min(log.first_places, default=None)
        config: dict[str, JsonValue] = {"source": "log"}
        if log.is_timed or (log.is_timed is None and first):
            config |= {"step_hours": periods.step_hours, "first_period": first}
        start = ev.RunStarted(
            rules=rules, settings=settings, seed=0, embedder=embedder, config=config, notes={}
        )
        writer = None if earlier is None else stack.enter_context(Writer(run, start, model, guards))
        recorded = Recorded(writer)
        offset = 1 - (first or 0) if log.is_timed else 0
        _require_equal_dimensions(log, len(model.embed(["a text"])[0]) if model else None)
        plan = IngestPlan(log, recorded, settings, offset, stack.enter_context(closing(Sorter())))
        if plan.episodes:
            plan.chances.require_no_unread_chance(settings.injection_probability)
            if not allow_mismatch:
                for assignments in recorded.recent_assignments():
                    plan.chances.add(assignments)
                plan.chances.require_fit(", ".join(map(str, paths[:3])) + ", ..." * (len(paths) > 3))
        writer = writer or stack.enter_context(Writer(run, start, model, guards))
        return replace(
            _write(plan, recorded, writer),
            undeclared=[each.id for each in plan.imports if each.principle == each.id],
            renamed_keys=dict(sorted(keys.renamed.items())),
            ignored_keys=sorted(keys.unread),
            step_hours=periods.step_hours if log.is_timed else None,
        )


def _config_of(run: Run) -> dict[str, JsonValue] | None:
    with suppress(NoSuchRun), Store(run) as store:
        return History(store).all_of(ev.RunStarted)[-1][1].config
    return None


def _periods(config: Mapping[str, JsonValue], step_hours: float | None) -> Periods:
    kept = {name: value for name, value in config.items() if name in Periods.model_fields}
    return validated(
        Periods, kept if step_hours is None else kept | {"step_hours": step_hours}, "--step-hours"
    )


def _require_equal_dimensions(log: Log, dimensions: int | None) -> None:
    for place, skill, _ in log.skills.values():
        if skill.embedding and len(skill.embedding) != (dimensions := dimensions or len(skill.embedding)):
            raise place.error(f"the embedding has {len(skill.embedding)} numbers, not {dimensions}.")


def _write(plan: IngestPlan, recorded: Recorded, writer: Writer) -> Ingested:
    result, before = Ingested(episodes=plan.episodes, repeats=plan.repeats), writer.store.head.position
    if plan.imports:
        writer.import_skills([*map(_candidate, plan.imports)], OUTSIDE_AUTHOR, "the starting skills")
    for step, commands, time in plan.steps():
        writer.close_empty_steps(step - 1)
        earlier, candidates = Facts(), _after_early_imports(plan, step, writer)
        if step == recorded.last_step:
            earlier, result.reopened_step = recorded.closing, step
            writer.set_aside_after(step - 1, _GROWN, reopen=True)
            time = max((each for each in (time, earlier.time) if each is not None), default=None)
        batch = Batch(writer.episodes, writer.store)
        batch.expect_new((each.id, each.step) for each in commands if isinstance(each, Begin))
        batch.handle(commands)
        commit = replace(batch.commit, events=without_repeats(batch.commit.events))
        if step == recorded.last_step and _counted_too_soon(writer, commit.events, time):
            writer.set_aside_after(step - 1, _GROWN, reopen=True, recount=True)
        closed = writer.close_step(commit, candidates, time, earlier.proposals)
        result.uncounted_assignments += closed.uncounted
        writer.take_inbox()
    writer.take_inbox()
    added = History(writer.store).entries(before, kinds=[ev.SkillProposed.kind])
    new = [
        each
        for each in Facts().add(entry.event for entry in added).proposals
        if each.skill not in recorded.proposals
    ]
    result.skills, result.refused = len(new), {each.skill: each.refused for each in new if each.refused}
    result.alone_in_group, result.alone_in_step = plan.lone_episodes
    result.steps, result.last_step = writer.library.step - recorded.last_step, writer.library.step
    result.library_size, result.waiting = len(writer.library.members), writer.episodes.traffic.waiting
    result.head = writer.store.head.hash
    return result


def _after_early_imports(plan: IngestPlan, step: int, writer: Writer) -> list[Candidate]:
    """The step's candidates, but for those that it used already: they come in first, and so are measured."""
    candidates = [*map(_candidate, plan.candidates[step])]
    early = [each for each in candidates if each.id in plan.used_at_once]
    if not early or writer.has_groups or not writer.library.rules.limits_reflection_only:
        return candidates
    writer.import_skills(early, OUTSIDE_AUTHOR, f"skills that step {step} used")
    return [each for each in candidates if each.id not in plan.used_at_once]


def _counted_too_soon(writer: Writer, facts: Sequence[ev.Event], time: float | None) -> bool:
    """Whether these further facts change how the ungrouped episodes of a reopened step count."""
    episodes = OpenEpisodes(History(writer.store))
    episodes.follow(facts)
    return episodes.counted_too_soon(time, writer.library.rules.settings)


def _candidate(line: SkillLine) -> Candidate:
    return Candidate(
        id=line.id,
        level=line.level,
        family=line.family,
        text=line.text,
        embedding=line.embedding,
        origin=Origin(OUTSIDE_AUTHOR),
    )
