"""Objects that a config names by import path."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import ValidationError

from ledger import LedgerError


def describe(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        place = next(iter(problem["loc"]), "")
        argument = f"argument {place + 1}" if isinstance(place, int) else place
        return f"{error.title}, {argument}: {problem['msg']}."
    return str(error) if isinstance(error, LedgerError) else f"{type(error).__name__}: {error}"


def resolve(kind: str, path: str) -> Any:
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # Last, so that a stray file cannot shadow an installed package.
    try:
        return resolve_name(path)
    except Exception as error:
        raise LedgerError(
            f"Cannot import the {kind} {path!r}, which must read 'module:callable'. {describe(error)}"
        ) from error


def build(kind: str, path: str, options: Mapping[str, Any], methods: Sequence[str]) -> Any:
    """Call the "module:callable" at `path` with `options`, and check that the result has `methods`."""
    factory = resolve(kind, path)
    try:
        built = factory(**options)
    except Exception as error:
        raise LedgerError(f"Cannot build the {kind} {path!r}. {describe(error)}") from error
    if missing := [method for method in methods if not callable(getattr(built, method, None))]:
        raise LedgerError(f"The {kind} {path!r} lacks these methods: {', '.join(missing)}.")
    return built
