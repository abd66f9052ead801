"""A user's query: what is allowed, its rows as plain values, and its errors in one line."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb

from ledger.errors import Halted, LedgerError, suggestion
from replay.sql.connection import VIEWS
from replay.sql.engine import Connection, literal

_PAGE = 10_000
_ONLY_READS = "A query only reads the views. To write its result to a file, give --out."


class Query:
    """One SELECT statement on a connection."""

    def __init__(self, connection: Connection, text: str) -> None:
        statements = connection.extract_statements(text)
        if len(statements) != 1:
            raise LedgerError(f"Give one SQL statement, not {len(statements)}.")
        # query() takes nothing but a SELECT either. A PIVOT, which is "MULTI", is best explained by it.
        if statements[0].type.name not in ("SELECT", "MULTI"):
            raise LedgerError(f"{statements[0].type.name} is not allowed. {_ONLY_READS}")
        self._connection, self._result = connection, f"FROM query({literal(text)})"

    def columns(self) -> dict[str, str]:
        """Names and types. A name that repeats another is given a number."""
        described = self._connection.execute(f"DESCRIBE {self._result}").fetchall()
        return {name: type_ for name, type_, *_ in described}

    def rows(self) -> Iterator[dict[str, Any]]:
        """DuckDB turns its own types into JSON. NaN and the infinities become None."""
        decode = json.JSONDecoder(parse_constant=lambda _: None).decode
        result = self._connection.execute(f"SELECT to_json(struct_pack(*COLUMNS(*))) {self._result}")
        while page := result.fetchmany(_PAGE):
            yield from (decode(row) for (row,) in page)

    def write_parquet(self, file: Path) -> None:
        self._connection.execute(f"COPY ({self._result}) TO {literal(file)} (FORMAT parquet)")


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise KeyboardInterrupt from None
    except duckdb.PermissionException:
        raise LedgerError(f"Files, extensions and the network are out of reach. {_ONLY_READS}") from None
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        raise Halted(str(error).partition("\n")[0]) from None
    except duckdb.Error as error:
        raise LedgerError(_in_one_line(str(error))) from None


def _in_one_line(message: str) -> str:
    if table := re.search(r"Table with name (.*) does not exist", message):
        hint = suggestion(table[1], VIEWS) or f" There are: {', '.join(VIEWS)}."
        return f"There is no view {table[1]!r}.{hint}"
    if column := re.search(r'column (?:named )?"(.*?)".*?Candidate bindings:(.*)', message, re.DOTALL):
        candidates = re.findall(r'"(.*?)"', column[2].strip().partition("\n")[0])
        hint = suggestion(column[1], candidates) or " `replay views RUN` lists the columns."
        return f"There is no column {column[1]!r}.{hint}"
    return " ".join(message.partition("\n\nLINE ")[0].split())[:500]
