"""DuckDB's errors in one line, with the nearest valid choice."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from ledger.errors import Halted, LedgerError, suggestion
from replay.sql.engine import Connection, interruptible
from replay.sql.query import ONLY_READS, Query
from replay.sql.reference import VIEWS, no_such_view

_NO_VIEW = re.compile(r"Table with name (.*) does not exist")
_NO_COLUMN = re.compile(r'(?:Referenced column|have a column named|Error: Column) "(.*?)"(?! must)')


@contextmanager
def explained(connection: Connection, query: str = "") -> Iterator[None]:
    try:
        with interruptible():
            yield
    except duckdb.PermissionException:
        raise LedgerError(f"Files, extensions and the network are out of reach. {ONLY_READS}") from None
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise Halted(str(error).partition("\n")[0]) from None
    except duckdb.Error as error:
        raise LedgerError(_in_one_line(str(error), connection, query)) from None


def _in_one_line(message: str, connection: Connection, query: str) -> str:
    message = message.partition("\n\nLINE ")[0]
    if view := _NO_VIEW.search(message):
        return no_such_view(view[1])
    if column := _NO_COLUMN.search(message):
        named = set(VIEWS).intersection(re.findall(r"\w+", query.lower()))
        known = {name for view in named for name in Query(connection, f"FROM {view}").columns()}
        hint = suggestion(column[1], known - {column[1].lower()})
        if f'"{column[1]}"' in query:
            hint += " Text takes single quotes."
        return f"There is no column {column[1]!r} here.{hint} `replay views RUN` lists the columns."
    return " ".join(message.split())[:500]
