"""What an evaluation measures: a player, with or without the library of some run at some step."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import JsonValue

from ledger import Adviser, Checkpoint, LedgerError, Reader, run_exists
from ledger.common.validation import validated
from ledger.core.events import EvaluationStarted, Mode, Player
from trainer.config import Config, load_config, presets
from trainer.config.record import recorded_config
from trainer.config.trust import require_harmless
from trainer.runtime.checkpoints import checkpoint_folder, chosen_checkpoint, verified


@dataclass(frozen=True)
class EvalOptions:
    """The arguments of `trainer eval`. `source` is a run, or a config for a policy that was never trained."""

    source: str
    assignments: Sequence[str] = ()
    player: Player = "policy"
    step: int | None = None
    library: str | None = None
    library_step: int | None = None
    label: str | None = None
    trusts_run: bool = False

    @property
    def is_of_a_run(self) -> bool:
        is_preset = self.source in presets() and not run_exists(self.source)
        return not (is_preset or self.source.lower().endswith(".toml"))


@dataclass(frozen=True)
class FrozenLibrary:
    """`version` tells it from any other library that its run had at that step."""

    adviser: Adviser
    run: str
    step: int
    title: str
    version: str


@dataclass(frozen=True)
class SavedPolicy:
    """With no `checkpoint`, the starting model. `folder` is that of its run's checkpoints."""

    run: str | None = None
    folder: Path | None = None
    checkpoint: Checkpoint | None = None
    is_final: bool = False

    @property
    def step(self) -> int:
        return self.checkpoint.step if self.checkpoint else 0

    def weights(self) -> Path | None:
        return verified(self.folder, self.checkpoint) if self.folder and self.checkpoint else None


@dataclass(frozen=True)
class EvaluationTarget:
    config: Config
    player: Player
    policy: SavedPolicy
    library: FrozenLibrary | None
    label: str = ""

    @property
    def modes(self) -> tuple[Mode, ...]:
        return ("assisted", "free") if self.library else ("free",)

    @property
    def temperature(self) -> float:
        return self.config.temperature_of(self.config.final_evaluation)

    @property
    def model(self) -> str:
        models = {"policy": self.config.policy.model, "endpoint": self.config.player.model}
        return models.get(self.player) or self.player

    def terms(self, split: str, tasks: int, digests: dict[str, JsonValue]) -> EvaluationStarted:
        """Its name follows from all that could change a result, so only the same evaluation goes on."""
        config, library, checkpoint = self.config, self.library, self.policy.checkpoint
        terms = {
            "label": self.label,
            "seed": config.seed,
            "environment": config.environment.name,
            "step": self.policy.step,
            "player": self.player,
            "policy": self.model,
            "policy_run": self.policy.run,
            "library_run": library and library.run,
            "library_step": library and library.step,
            "temperature": self.temperature,
            "max_turns": config.environment.max_turns,
            "modes": self.modes,
            "repeats": config.final_evaluation.repeats,
            "limits": self._limits(),
        }
        unrecorded = [
            config.final_evaluation.tasks,
            config.environment.options,
            _fingerprint(self.model) if self.player == "policy" and not checkpoint else None,
            checkpoint and checkpoint.head,
            library and library.version,
            *digests.values(),
        ]
        name = hashlib.sha256(json.dumps([terms, unrecorded], sort_keys=True).encode()).hexdigest()[:12]
        return validated(EvaluationStarted, terms | {"name": name, "split": split, "tasks": tasks}, "eval")

    def _limits(self) -> dict[str, JsonValue]:
        config = self.config
        limits = {
            name: value
            for name, value in config.environment.options.items()
            if isinstance(value, int | float)
        }
        prompts = config.policy.model_dump(include={"system", "history", "max_prompt_tokens"})
        requests = {"max_tokens", "send_temperature", "reasoning_effort"}
        replies = {"max_reply_tokens", "conversation", "legal_replies"}
        by_player = {
            "policy": prompts | config.policy.model_dump(include=replies),
            "endpoint": prompts | config.player.model_dump(include=requests),
        }
        return {**limits, **by_player.get(self.player, {})}


def _fingerprint(model: str) -> list[int]:
    """A model in a folder may be made again under the same name."""
    return [file.stat().st_mtime_ns for file in sorted(Path(model).glob("*.safetensors"))]


def target_of(options: EvalOptions) -> EvaluationTarget:
    if options.step is not None and not (options.is_of_a_run and options.player == "policy"):
        raise LedgerError("--step chooses a checkpoint of a run's policy, and no such policy plays here.")
    if options.is_of_a_run:
        with Reader(options.source) as reader:
            config = recorded_config(reader, options.assignments)
            if not options.trusts_run:
                require_harmless(config, reader.location, options.assignments, trains=False)
            policy = _policy(reader, config, options.step) if options.player == "policy" else SavedPolicy()
    else:
        config, policy = load_config(options.source, options.assignments), SavedPolicy()
    target = EvaluationTarget(config, options.player, policy, _library(options, config, policy))
    return replace(target, label=options.label or _label(target))


def _policy(reader: Reader, config: Config, step: int | None) -> SavedPolicy:
    if (run := reader.library().run) and run.seed != config.seed:
        raise LedgerError(
            "A run's policy keeps the seed of its training. For more episodes, set evaluation.repeats."
        )
    folder = checkpoint_folder(reader.location, reader.id, config.checkpoints)
    checkpoint = chosen_checkpoint(reader, folder, step)
    return SavedPolicy(reader.id, folder, checkpoint, bool(checkpoint and checkpoint.step == config.steps))


def _library(options: EvalOptions, config: Config, policy: SavedPolicy) -> FrozenLibrary | None:
    """That of `--library` as it stands, or else the run's own as its policy last saw it."""
    reads_prompts = options.player in ("policy", "endpoint")
    has_own = options.is_of_a_run and config.has_library and reads_prompts
    if options.library and not reads_prompts:
        raise LedgerError(f"The {options.player} player reads no prompt, so --library would change nothing.")
    if not (options.library or has_own):
        if options.library_step is not None:
            raise LedgerError("--library-step needs a library. Name a run that has one with --library.")
        return None
    with Reader(options.library or options.source) as reader:
        usual = policy.step if policy.run and not options.library else reader.step
        step = usual if options.library_step is None else options.library_step
        adviser, run = reader.adviser(step), reader.library(step).run
        title = str((run and run.notes.get("label")) or reader.id)
        if step != reader.step or reader.id == policy.run:
            title = f"step {step}" if reader.id == policy.run else f"{title} at step {step}"
        return FrozenLibrary(adviser, reader.id, step, title, reader.library_version(step))


def _label(target: EvaluationTarget) -> str:
    """Two evaluations get one label when only their seed tells them apart."""
    policy, library = target.policy, target.library
    if policy.run:
        label = target.config.title + ("" if policy.is_final else f" at step {policy.step}")
    else:
        label = (
            target.config.label.replace("{method}", "origin") if target.player == "policy" else target.model
        )
    if library and (library.run, library.step) != (policy.run, policy.step):
        label += f" with the skills of {library.title}"
    return label
