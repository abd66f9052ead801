"""What `replay sql`, `views` and `audit` do. Results are staged, so a failure leaves nothing half written."""

import argparse
import re
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NotRequired, TypedDict

from ledger.common import console
from ledger.common.files import publish
from ledger.common.text import counted, wrapped
from ledger.errors import LedgerError
from ledger.storage.location import locate
from replay.destination import replaceable
from replay.sql.audit import AUDITS, AuditResult, audit, audit_query
from replay.sql.connection import connect
from replay.sql.engine import Connection
from replay.sql.errors import explained
from replay.sql.output import WRITERS, as_table
from replay.sql.query import Query
from replay.sql.reference import SHARED_MEANINGS, VIEWS, no_such_view

_INDENT = "    "
_EVIDENCE_ROWS = 5
_MAY_READ_TRANSCRIPTS = re.compile(r"turns|reflections|show|schema|duckdb_|sqlite_|pg_|pragma|query", re.I)
"""Transcripts are slow to load, so a query gets them only if it could name or list their views."""


class ViewDescription(TypedDict):
    view: str
    description: str
    rows: int
    columns: dict[str, str]
    meanings: dict[str, str]
    file: NotRequired[str]


def sql(options: argparse.Namespace) -> None:
    out = replaceable(options.out, locate(options.run)) if options.out else None
    form = _format(options)
    query = _read_query() if options.query == "-" else options.query
    transcripts = bool(_MAY_READ_TRANSCRIPTS.search(query))
    with _staging(out) as folder, _connect(options, Path(folder), transcripts) as connection:
        staged = Path(folder, "result")
        # In a thread, since DuckDB can be deaf to Ctrl-C for as long as a query runs.
        with explained(connection, query), ThreadPoolExecutor() as thread:
            try:
                thread.submit(WRITERS[form], Query(connection, query), staged).result()
            except KeyboardInterrupt:
                connection.interrupt()
                raise
        if out:
            publish(staged, out)
        else:
            with staged.open(encoding="utf-8") as stream:
                shutil.copyfileobj(stream, sys.stdout)


def views(options: argparse.Namespace) -> None:
    target: Path | None = options.export
    if target and target.exists() and not target.is_dir():
        raise LedgerError(f"Cannot export to {target}: it is not a folder.")
    if options.view and options.view not in VIEWS:
        raise LedgerError(no_such_view(options.view))
    names = [options.view] if options.view else list(VIEWS)
    with _staging(target) as folder, _connect(options, Path(folder)) as connection, explained(connection):
        described = [_described(connection, view) for view in names]
        if target:
            files = {view: replaceable(target / f"{view}.parquet", locate(options.run)) for view in names}
            for view in names:
                Query(connection, f"FROM {view}").write_parquet(Path(folder, view))
            target.mkdir(exist_ok=True)
            for each in described:
                publish(Path(folder, each["view"]), files[each["view"]])
                each["file"] = str(target / f"{each['view']}.parquet")
    as_text = _files_as_text if target else _columns_as_text if options.view else _views_as_text
    console.show(described, as_text, options.json)


def audits(options: argparse.Namespace) -> int:
    queries = {name: audit_query(name) for name in options.only or AUDITS}
    if options.show_sql:
        console.show(queries, lambda each: "\n".join(each.values()).rstrip(), options.json)
        return 0
    with (
        connect(options.run, rebuild=options.rebuild, transcripts=False) as connection,
        explained(connection),
    ):
        results = audit(connection, list(queries))
    console.show(results, _audits_as_text, options.json)
    return int(any(result["status"] == "failed" for result in results))


def _read_query() -> str:
    return sys.stdin.buffer.read().decode("utf-8-sig", errors="surrogateescape") if sys.stdin else ""


def _connect(options: argparse.Namespace, writable: Path, transcripts: bool = True) -> Connection:
    return connect(
        options.run,
        set_aside=options.set_aside,
        rebuild=options.rebuild,
        writable=writable,
        transcripts=transcripts,
    )


def _format(options: argparse.Namespace) -> str:
    if options.json and options.format not in (None, "json"):
        raise LedgerError(f"--json contradicts --format {options.format}. Give one of them.")
    ending = options.out.suffix.lower().lstrip(".") if options.out else ""
    form: str = "json" if options.json else options.format or (ending if options.out else "table")
    if form not in WRITERS:
        raise LedgerError(f"{options.out} does not end in .csv, .json or .parquet, so give --format.")
    if form == "parquet" and not options.out:
        raise LedgerError("Parquet is not text, so it needs a file: add --out FILE.")
    return form


def _staging(target: Path | None) -> TemporaryDirectory[str]:
    """On the target's file system, so that a result can be renamed into place."""
    folder = target and (target if target.is_dir() else target.parent).resolve()
    if not str(folder).isprintable():
        raise LedgerError(f"Cannot write in {folder}: DuckDB needs a name that is plain UTF-8 text.")
    try:
        return TemporaryDirectory(prefix=".replay-", dir=folder)
    except OSError as error:
        raise LedgerError(f"Cannot write in {folder or 'the temporary folder'}: {error.strerror}.") from None


def _described(connection: Connection, view: str) -> ViewDescription:
    [(rows,)] = connection.execute(f"SELECT count(*) FROM {view}").fetchall()
    columns, (description, meanings) = Query(connection, f"FROM {view}").columns(), VIEWS[view]
    meanings = {name: (SHARED_MEANINGS | meanings)[name] for name in columns}
    return {"view": view, "description": description, "rows": rows, "columns": columns, "meanings": meanings}


def _heading(view: ViewDescription) -> str:
    return f"{view['view']} ({counted(view['rows'], 'row')})"


def _files_as_text(views: list[ViewDescription]) -> str:
    return "\n".join(f"{_heading(view)}: {console.printable(view['file'])}" for view in views)


def _views_as_text(views: list[ViewDescription]) -> str:
    lines: list[str] = []
    for view in views:
        columns = f"Columns: {', '.join(view['columns'])}"
        lines += _heading(view), wrapped(view["description"], _INDENT), wrapped(columns, _INDENT)
    return "\n".join([*lines, "", "`replay views RUN VIEW` gives each column's type and meaning."])


def _columns_as_text(views: list[ViewDescription]) -> str:
    [view] = views
    lines = [_heading(view), wrapped(view["description"], ""), ""]
    for name, type_ in view["columns"].items():
        lines += f"{name} {type_}", wrapped(view["meanings"][name], _INDENT)
    return "\n".join(lines)


def _audits_as_text(results: list[AuditResult]) -> str:
    tally = Counter(result["status"] for result in results)
    closing = ", ".join(f"{count} {status}" for status, count in sorted(tally.items()))
    return "\n\n".join([*map(_audit_as_text, results), f"{counted(len(results), 'audit')}: {closing}."])


def _audit_as_text(result: AuditResult) -> str:
    lines = [
        f"{result['status'].upper()}  {result['question']} ({result['name']})",
        wrapped(result["verdict"], _INDENT),
    ]
    if result["status"] in ("failed", "noted") and (rows := result["rows"]):
        lines += ["", as_table(list(rows[0]), rows[:_EVIDENCE_ROWS], _INDENT)]
        if len(rows) > _EVIDENCE_ROWS:
            lines.append("    … --json has more.")
    return "\n".join(lines)
