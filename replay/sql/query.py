"""A user's query: what is allowed, and its rows as plain values."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ledger.errors import LedgerError
from replay.sql.engine import Connection, literal

_PAGE = 10_000
ONLY_READS = (
    "A query only reads the views, by SELECT, DESCRIBE or SUMMARIZE. "
    "To write its result to a file, give --out."
)


class Query:
    """One SELECT statement on a connection."""

    def __init__(self, connection: Connection, text: str) -> None:
        if text.encode(errors="replace").decode() != text:
            raise LedgerError("The query is not UTF-8 text.")
        statements = connection.extract_statements(text)
        if len(statements) != 1:
            raise LedgerError(f"Give one SQL statement, not {len(statements)}.")
        # query() takes nothing but a SELECT either. A PIVOT, which is "MULTI", is best explained by it.
        if statements[0].type.name not in ("SELECT", "MULTI"):
            raise LedgerError(f"{statements[0].type.name} is not allowed. {ONLY_READS}")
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
