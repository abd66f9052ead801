"""DuckDB over a ledger. `connect` is loaded on first use, so that other commands start without DuckDB."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from replay.sql.connection import connect

__all__ = ["connect"]


def __getattr__(name: str) -> object:
    if name != "connect":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from replay.sql.connection import connect

    return connect
