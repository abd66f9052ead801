"""A DuckDB connection on a run's views."""

from contextlib import ExitStack
from pathlib import Path

import duckdb

from ledger.errors import Damaged, Halted
from ledger.storage.location import Run
from ledger.storage.store import Store
from replay.sql import cache
from replay.sql.engine import Connection, interruptible, open_database, script, seal
from replay.sql.texts import load_texts, load_transcripts


def connect(
    run: Run,
    *,
    set_aside: bool = False,
    rebuild: bool = False,
    writable: Path | None = None,
    transcripts: bool = True,
) -> duckdb.DuckDBPyConnection:
    """The run's closed steps as they stand now, in the views that `replay views` describes.

    `set_aside` adds the steps that were set aside. `rebuild` reads the whole ledger, whatever is cached.
    Without `transcripts` it lacks the views `turns` and `reflections`, and need not read their texts.
    The connection reaches no network and no file, except in the folder `writable`.
    """
    with interruptible(), Store(run) as store, ExitStack() as on_failure:
        connection = on_failure.enter_context(open_database())
        try:
            cache.attach(connection, store, rebuild=rebuild)
            load_texts(connection, store)
            if transcripts:
                load_transcripts(connection, store)
        except (duckdb.InvalidInputException, duckdb.ConversionException):
            raise Damaged(f"{store.location} holds a value that does not fit its column.") from None
        except (duckdb.OperationalError, duckdb.FatalException) as error:
            raise Halted(f"Cannot build the tables of {store.location}: {error}") from None
        _create_views(connection, "views.sql", set_aside)
        if transcripts:
            _create_views(connection, "transcripts.sql", set_aside)
        seal(connection, writable)
        on_failure.pop_all()
    return connection


def _create_views(connection: Connection, name: str, set_aside: bool) -> None:
    [(last_step,)] = connection.execute("SELECT last_step FROM cache.settings").fetchall()
    closed = f"step <= {last_step:d}"
    shown = f"({closed} OR set_aside)" if set_aside else f"{closed} AND NOT set_aside"
    connection.execute(script(name).format(shown=shown))
