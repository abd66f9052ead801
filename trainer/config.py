"""A run's configuration. Loading it imports nothing heavy, so mistakes show at once."""

import tomllib
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue

from ledger import DEFAULT_EMBEDDER, LedgerError, Settings
from ledger.errors import suggestion
from ledger.rules import DEFAULT_RULES
from ledger.validation import overridden, validated
from trainer.reflection.config import ReflectionConfig

MAX_CONFIG_BYTES = 1_000_000
SHIPPED_ENVIRONMENTS = {
    "alfworld": "trainer.environments.alfworld:ALFWorld",
    "recipes": "trainer.recipes.world:RecipeWorld",
}
_FREE_ON_RESUME = (
    "steps",
    "patience",
    "threads",
    "checkpoints.",
    "reflection.",
    "validation.",
    "vllm.",
    "environment.workers",
    "policy.generation_batch",
    "policy.max_prompt_tokens",
    "grpo.batch_tokens",
    "grpo.gradient_checkpointing",
)
_PRIVATE = ("reflection.endpoint", "vllm.server_url", "checkpoints.folder")


class _Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class EnvironmentConfig(_Table):
    name: str = Field(min_length=1)
    options: dict[str, JsonValue] = {}
    split: str = "train"
    max_turns: int = Field(default=50, ge=1)
    workers: int = Field(default=2, ge=0, le=1024)

    @property
    def import_path(self) -> str:
        if ":" not in self.name and self.name not in SHIPPED_ENVIRONMENTS:
            raise LedgerError(
                f"environment.name {self.name!r} is neither shipped ({', '.join(SHIPPED_ENVIRONMENTS)}) nor "
                f'of the form "module:callable".{suggestion(self.name, SHIPPED_ENVIRONMENTS)}'
            )
        return SHIPPED_ENVIRONMENTS.get(self.name, self.name)


class PolicyConfig(_Table):
    model: str = Field(min_length=1)
    history: int = Field(default=2, ge=0)
    max_prompt_tokens: int = Field(default=4096, ge=1)
    max_reply_tokens: int = Field(default=512, ge=1)
    temperature: float = Field(default=1.0, gt=0)
    generation_batch: int = Field(default=128, ge=1)


class LoraConfig(_Table):
    rank: int = Field(default=16, ge=1)
    alpha: int = Field(default=32, ge=1)
    modules: list[str] | None = Field(default=None, min_length=1)


class GrpoConfig(_Table):
    tasks_per_step: int = Field(default=16, ge=1, le=10_000)
    group_size: int = Field(default=8, ge=2, le=1024)
    learning_rate: float = Field(default=1e-6, ge=0)
    kl_weight: float = Field(default=0.01, ge=0)
    clip: float = Field(default=0.2, gt=0)
    invalid_penalty: float = Field(default=1.0, ge=0)
    passes: int = Field(default=1, ge=1)
    max_grad_norm: float = Field(default=1.0, ge=0)
    batch_tokens: int = Field(default=8192, ge=1)
    gradient_checkpointing: bool = True


class VllmConfig(_Table):
    mode: Literal["colocate", "server"] = "colocate"
    server_url: str | None = None
    gpu_memory_utilization: float = Field(default=0.3, gt=0, le=1)


class ValidationConfig(_Table):
    split: str
    every: int = Field(default=5, ge=1)
    tasks: int | None = Field(default=None, ge=1)
    repeats: int = Field(default=1, ge=1, le=1024)


class CheckpointConfig(_Table):
    every: int = Field(default=5, ge=1)
    keep: int = Field(default=2, ge=1)
    folder: Path | None = None


class Config(_Table):
    environment: EnvironmentConfig
    policy: PolicyConfig
    steps: int = Field(default=160, ge=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    patience: int = Field(default=5, ge=1)
    threads: int | None = Field(default=None, ge=1, le=1024)
    rules: str = DEFAULT_RULES
    embedder: str = Field(default=DEFAULT_EMBEDDER, min_length=1)
    ledger: Settings = Settings()
    grpo: GrpoConfig = GrpoConfig()
    reflection: ReflectionConfig = ReflectionConfig()
    checkpoints: CheckpointConfig = CheckpointConfig()
    validation: ValidationConfig | None = None
    lora: LoraConfig | None = None
    vllm: VllmConfig | None = None

    def for_the_record(self) -> tuple[dict[str, JsonValue], dict[str, JsonValue]]:
        """The values that a resumed run must keep, and those that it may change.

        Addresses are left out, and so is any text among the environment's options, which may be a key.
        """
        data = self.model_dump(mode="json", exclude={"ledger", "rules", "embedder", "seed"})
        options = data["environment"]["options"]
        data["environment"]["options"] = {
            key: value for key, value in options.items() if isinstance(value, int | float)
        }
        values: dict[str, JsonValue] = {
            key: value for key, value in _flattened(data) if key not in _PRIVATE and value is not None
        }
        free = {key: value for key, value in values.items() if key.startswith(_FREE_ON_RESUME)}
        return {key: value for key, value in values.items() if key not in free}, free


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, JsonValue]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def load_config(name: str, assignments: Iterable[str] = ()) -> Config:
    """`name` is a TOML file or a shipped preset. Each assignment is KEY=VALUE."""
    assignments = list(assignments)
    data = overridden(_parse(_find(name), name), assignments)
    return validated(Config, data, f"{name} with --set" if assignments else name)


def _find(name: str) -> Traversable:
    if Path(name).is_file():
        return Path(name)
    shipped = files("trainer.presets").iterdir()
    presets = {file.name.removesuffix(".toml"): file for file in shipped if file.name.endswith(".toml")}
    if name not in presets:
        raise LedgerError(
            f"{name} is neither a file nor a preset ({', '.join(presets)}).{suggestion(name, presets)}"
        )
    return presets[name]


def _parse(file: Traversable, name: str) -> dict[str, Any]:
    with file.open("rb") as stream:
        raw = stream.read(MAX_CONFIG_BYTES + 1)
    if len(raw) > MAX_CONFIG_BYTES:
        raise LedgerError(f"{name} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config.")
    try:
        return tomllib.loads(raw.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise LedgerError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8.") from None
    except ValueError as error:
        raise LedgerError(f"{name} is not valid TOML: {error}.") from None
    except RecursionError:
        raise LedgerError(f"{name} is nested too deeply.") from None
