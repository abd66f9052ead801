"""Which settings a run's record may choose. The run may come from somebody else, who can write any record."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ledger import LedgerError
from trainer.config import Config
from trainer.config.environment import SHIPPED_ENVIRONMENTS

TRUST_FLAG = "--trust-run"
_IF_TRUSTED = f"If the run is yours, or you trust whoever made it, add {TRUST_FLAG}."
IMPORT_PATH = re.compile(r"[\w.]+:[\w.]+")
SHIPPED_CODE = (
    *SHIPPED_ENVIRONMENTS.values(),
    "trainer.recipes.policy:warm_up",
    "trainer.recipes.reflector:RecipeReflector",
)
PLACES = (
    "checkpoints.folder",
    "environment.ray",
    "player.endpoint",
    "player.api_key_variable",
    "reflection.endpoint",
    "reflection.api_key_variable",
    "vllm.server_url",
)
"""Keys that say where to write or connect, and with which key. The trainer never records them."""

_HARMLESS_OPTIONS = {
    "alfworld": ("data", "search_from"),
    "appworld": ("prompt",),
    "dataset": ("prompt", "system", "family", "id", "choices", "only", "reward_range"),
    "search": ("questions", "corpus", "embedder", "query_prefix", "passage_prefix"),
}
"""These hold wording, or name what is only read. Any other option is harmless only if it is a number."""
_USED_BY_TRAINING_ALONE = ("reflection.", "report_to", "vllm.")


def require_harmless(config: Config, run: object, assignments: Iterable[str], *, trains: bool) -> None:
    """Refuse a recorded `config` that names code, a command or an address. The user's `assignments` may."""
    own = tuple(each.partition("=")[0].strip() + "." for each in assignments)
    ignored = own if trains else own + _USED_BY_TRAINING_ALONE
    named = [
        f"{key} = {json.dumps(value)}" for key, value in _risky(config) if not f"{key}.".startswith(ignored)
    ]
    if named:
        raise LedgerError(
            f"{run} names code to run, or a place to reach: {'; '.join(named)}. {_IF_TRUSTED} "
            "Or give each of those keys yourself, with --set."
        )


def require_plain_files(folder: Path) -> None:
    """Refuse saved weights that could run code when loaded, or bring other files along when copied."""
    for path in [folder, *folder.rglob("*")]:
        if path.is_symlink():
            cause = "a link, which could lead to any file on this machine"
        elif path.name == ".metadata":
            cause = "a pickle of a sharded checkpoint, and can run code when torch loads it"
        else:
            continue
        raise LedgerError(f"{path} is {cause}. {_IF_TRUSTED}")


def _risky(config: Config) -> Iterator[tuple[str, Any]]:
    chosen = config.model_dump(mode="json", exclude_defaults=True)
    for key in (*PLACES, "guards.check"):
        table, name = key.split(".")
        if value := chosen.get(table, {}).get(name):
            yield key, value
    code = {
        "environment.name": config.environment.import_path,
        "policy.model": config.policy.model if IMPORT_PATH.fullmatch(config.policy.model) else None,
        "reflection.reflector": config.reflection.reflector,
    }
    yield from ((key, path) for key, path in code.items() if path and path not in SHIPPED_CODE)
    if config.vllm and config.vllm.mode == "server":  # training overwrites the weights of that server
        yield "vllm.mode", config.vllm.mode
    if set(config.report_to) - {"tensorboard", "none"}:
        yield "report_to", config.report_to
    harmless = _HARMLESS_OPTIONS.get(config.environment.name, ())
    for name, value in config.environment.options.items():
        is_confined = config.environment.name == "appworld" and (name, value) == ("confinement", "bubblewrap")
        if not (isinstance(value, int | float) or name in harmless or is_confined):
            yield f"environment.options.{name}", value
