"""A config as its ledger records it, and back again."""

import re
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import JsonValue

from ledger import Embedder, Ledger, LedgerError, Reader, Run, Settings, run_exists, settings_for
from ledger.core.events import CheckpointSaved, EpisodeEvaluated, RunStarted, SkillProposed
from trainer.config import Config, configured
from trainer.config.environment import SHIPPED_ENVIRONMENTS
from trainer.config.trust import PLACES
from trainer.methods import METHODS

_OPTIONS = "environment.options."
_FREE_ON_RESUME = (
    "steps",
    "label",
    "patience",
    "threads",
    "report_to",
    "checkpoints.",
    "evaluation.",
    "player.",
    "reflection.",
    "sft.",
    "transcripts.",
    "validation.",
    "vllm.",
    "environment.workers",
    "environment.timeout",
    "environment.retries",
    "policy.bf16",
    "policy.generation_batch",
    "policy.max_prompt_tokens",
    "grpo.batch_tokens",
    "grpo.gradient_checkpointing",
)
_PRIVATE = (*PLACES, "environment.options.server")
_NEEDED_FOR_TRAINING = (
    "environment.ray",
    "guards.check",
    "reflection.endpoint",
    "reflection.api_key_variable",
    "vllm.server_url",
)
_UNRECORDED = "unrecorded"
"""A note of the keys that training needs, and that were given but are not in the record."""
_BRANCHING = "`trainer branch RUN --step N --out NEW` starts a new one from a checkpoint of this."
_WITHHELD, _SCRUBBED = "(not recorded)", "[credential]"
_DIGEST = re.compile(r"splits\.(.+)\.digest")


def for_the_record(config: Config) -> tuple[dict[str, JsonValue], dict[str, JsonValue]]:
    """The values that a resumed run must keep, and those that it may change.

    Addresses are left out, and so is any text among the options of a user's environment, which may be a key.
    """
    data = config.model_dump(mode="json", exclude={"ledger", "guards", "rules", "embedder", "seed"})
    data |= {"label": config.title, "evaluation": config.final_evaluation.model_dump(mode="json")}
    data["grpo"]["imitation_weight"] = config.imitation_weight or None
    data["grpo"]["sdar_weight"] = config.sdar_weight or None
    options = data["environment"].pop("options")
    flat: dict[str, JsonValue] = {}
    for name, value in data.items():
        flat |= {f"{name}.{key}": value[key] for key in value} if isinstance(value, dict) else {name: value}
    values: dict[str, JsonValue] = {
        key: value for key, value in flat.items() if key not in _PRIVATE and value is not None
    }
    free = {key: value for key, value in values.items() if key.startswith(_FREE_ON_RESUME)}
    fixed = {key: value for key, value in values.items() if key not in free}
    for name, value in options.items():
        if isinstance(value, int | float) or (config.environment.name == "dataset" and name != "data"):
            fixed[_OPTIONS + name] = value
        else:  # most are paths, which change from one machine to the next
            is_plain = config.environment.name in SHIPPED_ENVIRONMENTS and _OPTIONS + name not in _PRIVATE
            free[_OPTIONS + name] = value if is_plain else _WITHHELD
    if unrecorded := [key for key in _NEEDED_FOR_TRAINING if _is_given(config, key)]:
        free[_UNRECORDED] = [*unrecorded]
    return fixed, free


def _is_given(config: Config, key: str) -> bool:
    table, name = key.split(".")
    section = getattr(config, table)
    return section is not None and getattr(section, name) != type(section).model_fields[name].default


def require_unrecorded(reader: Reader, assignments: Iterable[str]) -> None:
    """For training from a run's record. Without its endpoint or its guard, it is another experiment."""
    run, given = reader.library().run, {each.partition("=")[0].strip() for each in assignments}
    needed = run and run.notes.get(_UNRECORDED)
    keys = map(str, needed) if isinstance(needed, list) else ()
    if missing := [key for key in keys if given.isdisjoint([key, key.partition(".")[0]])]:
        raise LedgerError(
            f"{reader.location} was trained with {' and '.join(missing)}, which a ledger does not record. "
            f"Give {'it' if len(missing) == 1 else 'each'} with --set."
        )


def open_ledger(
    config: Config, out: Run, notes: Mapping[str, JsonValue], embedder: Embedder | None = None
) -> Ledger:
    start = start_of(config)
    return Ledger(
        out,
        embedder=embedder or config.embedder,
        rules=start.rules,
        settings=start.settings,
        seed=start.seed,
        guards=config.guards,
        config=start.config,
        notes={**start.notes, **notes},
    )


def start_of(config: Config) -> RunStarted:
    rules = config.rule_set
    settings = settings_for(rules, config.ledger, config.embedder)
    fixed, free = for_the_record(config)
    return RunStarted(
        rules=rules, settings=settings, seed=config.seed, embedder=config.embedder, config=fixed, notes=free
    )


def require_resumable(config: Config, run: Run) -> int | None:
    """The run's last step, if it exists. Until it holds a result or a skill, any mistake may be mended."""
    if not run_exists(run):
        return None
    with Reader(run) as reader:
        library = reader.library()
        old = library.run
        if old is None or "policy.model" not in old.config:
            return reader.step
        if library.episodes or library.proposals or _was_validated(reader):
            try:
                reader.require_same_settings(start_of(config))
            except LedgerError as error:
                raise LedgerError(f"{error} {_BRANCHING}") from None
        if (trained := max((at for at, _ in reader.events(CheckpointSaved)), default=0)) > config.steps:
            raise LedgerError(
                f"{reader.location} has been trained for {trained} steps, and steps is {config.steps}. "
                f"A run is never cut back. {_BRANCHING}"
            )
        named = (old.notes.get("reflection.reflector"), old.notes.get("reflection.model"))
        teacher = next(filter(None, named), old.config["policy.model"])
        if teacher != config.teacher and any(
            each.source.author == teacher for _, each in reader.events(SkillProposed)
        ):
            raise LedgerError(
                f"The skills of {reader.location} were written by {teacher}, so it cannot go on with "
                f"{config.teacher}. Give the earlier [reflection] again, or start a new run."
            )
        return reader.step


def digests_in(notes: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    """By split, for an environment that notes a digest of its data."""
    return {found[1]: note for key, note in notes.items() if (found := _DIGEST.fullmatch(key))}


def warn_of_other_data(run: Run, notes: Mapping[str, JsonValue]) -> None:
    if not ((digests := digests_in(notes)) and run_exists(run)):
        return
    with Reader(run) as reader:
        starts = (each for _, each in reader.events(RunStarted))
        known = digests_in({key: note for each in starts for key, note in each.notes.items()})
        if changed := [split for split in digests if known.get(split, digests[split]) != digests[split]]:
            print(
                f"The rows of {' and '.join(changed)} are not those that {reader.location} recorded. "
                "Make sure that none that was trained on is now tested on.",
                file=sys.stderr,
            )


def _was_validated(reader: Reader) -> bool:
    return any(each.evaluation is None for _, each in reader.events(EpisodeEvaluated))


def recorded_config(reader: Reader, assignments: Iterable[str], plays: bool = True) -> Config:
    """The config that a run was last started with, under `assignments`. What was a default stays one.

    It imports nothing. Pass the result to `require_harmless` before anything that it names is used.
    """
    run, location, assignments = reader.library().run, reader.location, list(assignments)
    if run is None or "policy.model" not in run.config:
        raise LedgerError(f"{location} was not written by trainer, so it has no policy. Give a config.")
    base = run.own_rules.base if run.own_rules else run.rules
    defaults = dict(settings_for(base, Settings(min_similarity=0), ""))
    defaults.pop("min_similarity", None)  # its default is the embedder's
    chosen = {name: value for name, value in run.settings if name not in defaults or value != defaults[name]}
    data: dict[str, Any] = {"seed": run.seed, "embedder": run.embedder, "ledger": chosen}
    data["grpo"] = {"imitation_weight": 0, "sdar_weight": 0}  # which is recorded by leaving it out
    if all(run.rules != method.rules for method in METHODS.values()):
        data["rules"] = run.rules
    source = f"The config of {location}"
    for key, value in (run.notes | run.config).items():
        if key.partition(".")[0] in Config.model_fields:
            _put(data, key, value, source)
    if data.get("label") == data.get("method"):
        data.pop("label", None)
    weights = {name: data["grpo"].pop(name) for name in ("imitation_weight", "sdar_weight")}
    usual = configured(data, source, [])
    losses = {"imitation_weight": usual.imitation_weight_under(base), "sdar_weight": usual.sdar_weight}
    data["grpo"] |= {name: weight for name, weight in weights.items() if weight != losses[name]}
    config = configured(data, source, assignments)
    if run.own_rules and config.rule_set == run.rules:  # their defaults need not be those of their base
        config = configured(data | {"ledger": dict(run.settings)}, source, assignments)
    options = {_OPTIONS + name: value for name, value in config.environment.options.items()}
    for key, value in (options | {"policy.system": config.policy.system}).items():
        if plays and (value == _WITHHELD or _SCRUBBED in str(value)):
            raise LedgerError(f"{location} does not record {key}, in case it is a key. Give it with --set.")
    return config


def _put(table: dict[str, Any], key: str, value: JsonValue, source: str) -> None:
    *tables, name = key.split(".", 2)
    for each in tables:
        table = table.setdefault(each, {})
        if not isinstance(table, dict):
            raise LedgerError(f"{source} has {each!r} both as a value and as a table.")
    if isinstance(table.get(name), dict):
        raise LedgerError(f"{source} has {name!r} both as a value and as a table.")
    table[name] = value
