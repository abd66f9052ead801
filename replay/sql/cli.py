"""The arguments of `replay sql`, `views` and `audit`. DuckDB is loaded only when one of them runs."""

import argparse
from pathlib import Path

from ledger.common import console

FORMATS = ("table", "json", "csv", "parquet")


def sql_command(options: argparse.Namespace) -> None:
    """Run a DuckDB query on the run's views."""
    from replay.sql import commands

    commands.sql(options)


def views_command(options: argparse.Namespace) -> None:
    """Describe the SQL views and their columns, or export them to Parquet."""
    from replay.sql import commands

    commands.views(options)


def audit_command(options: argparse.Namespace) -> int:
    """Whether the experiments were sound, and how healthy the library is."""
    from replay.sql import commands

    return commands.audits(options)


def add_sql_commands(commands: console.Commands) -> None:
    sql = console.add_command(commands, "sql", sql_command)
    views = console.add_command(commands, "views", views_command)
    audit = console.add_command(commands, "audit", audit_command)
    for command in (sql, views, audit):
        command.add_argument("run", metavar="RUN", help=console.RUN_HELP)
        command.add_argument("--rebuild", action="store_true", help="read the whole ledger, not the cache")
    for command in (sql, views):
        command.add_argument("--set-aside", action="store_true", help="with the steps that were set aside")
    sql.add_argument("query", metavar="QUERY", help="one SELECT, or - to read it from standard input")
    sql.add_argument("--format", choices=FORMATS, help="by default as --out ends, or else a table")
    sql.add_argument("--out", type=Path, metavar="FILE", help="write the result to this file")
    views.add_argument("view", metavar="VIEW", nargs="?", help="only this one, with its columns' meanings")
    views.add_argument("--export", type=Path, metavar="FOLDER", help="write each view there, as Parquet")
    audit.add_argument("--only", action="append", metavar="NAME", help="only this audit; can be repeated")
    audit.add_argument("--show-sql", action="store_true", help="print the audits' SQL instead of running it")
