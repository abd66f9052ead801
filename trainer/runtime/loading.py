"""What a config names: objects by their import path, and models."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from pkgutil import resolve_name
from typing import Any
from zipfile import BadZipFile

from ledger import LedgerError
from ledger.common.loading import describe, resolve
from ledger.errors import suggestion
from trainer.config.trust import SHIPPED_CODE
from trainer.runtime.tracebacks import show_traceback


def imported(kind: str, path: str) -> Any:
    """Shipped code leaves the current folder off `sys.path`, as that may be a run that somebody sent."""
    if path not in SHIPPED_CODE:
        return resolve(kind, path)
    try:
        return resolve_name(path)
    except ImportError as error:
        raise LedgerError(f"Cannot import the {kind} {path!r}. {describe(error)}") from error


def build(kind: str, path: str, options: Mapping[str, Any], methods: Sequence[str]) -> Any:
    """Call the "module:callable" at `path` with `options`, and check that the result has `methods`."""
    try:
        factory = imported(kind, path)
    except LedgerError as error:
        show_traceback(error)
        raise
    try:
        built = factory(**options)
    except Exception as error:
        show_traceback(error)
        raise LedgerError(f"Cannot build the {kind} {path!r}. {describe(error)}") from error
    if missing := [method for method in methods if not callable(getattr(built, method, None))]:
        raise LedgerError(f"The {kind} {path!r} lacks these methods: {', '.join(missing)}.")
    return built


def require_model(key: str, model: str) -> None:
    """The hub would take a folder that is missing for a badly spelled name."""
    path = Path(model)
    if os.path.isdir(path):  # noqa: PTH112 (Path's raises on a long name)
        if not any((path / name).is_file() for name in ("config.json", "adapter_config.json")):
            raise LedgerError(
                f"{key} {model!r} is a folder with no config.json, and so holds no model. "
                "If it is a run, `trainer export` makes a model of it."
            )
    elif not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        beside = (str(each.parent) for each in path.parent.glob("*/config.json"))
        home = " Write the home folder out, in place of ~." * model.startswith("~")
        raise LedgerError(f"{key}: there is no folder {model[:200]!r}.{home or suggestion(model, beside)}")


@contextmanager
def loading_model(key: str, model: str) -> Iterator[None]:
    require_model(key, model)
    try:
        yield
    except _unreadable() as error:
        what = "" if os.path.isdir(model) else ", which is no folder here, from the hub"  # noqa: PTH112
        raise LedgerError(f"Cannot load {key} {model!r}{what}: {_cause(error)}") from None


@contextmanager
def loading_checkpoint(folder: Path | str) -> Iterator[None]:
    try:
        yield
    except _unreadable() as error:
        raise LedgerError(f"Cannot load the checkpoint {folder}: {_cause(error)}") from None


def _unreadable() -> tuple[type[Exception], ...]:
    from safetensors import SafetensorError  # not in the base install, which imports this file

    return OSError, ValueError, EOFError, BadZipFile, UnpicklingError, SafetensorError


def _cause(error: Exception) -> str:
    if isinstance(error, UnpicklingError):  # torch's own message advises loading it unsafely
        return "a file in it is damaged, or holds objects other than tensors, which could run code."
    return str(error).partition("\n")[0]
