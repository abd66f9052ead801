"""Alembic's entry. The package passes its own connection; the `alembic` command names a run."""

from contextlib import closing

from alembic import context
from alembic.util import CommandError
from sqlalchemy import Connection

from ledger.errors import LedgerError
from ledger.storage.database import Database
from ledger.storage.location import locate
from ledger.storage.schema import metadata


def migrate(connection: Connection) -> None:
    context.configure(connection=connection, target_metadata=metadata, transactional_ddl=True)
    context.run_migrations()


def migrate_named_run() -> None:
    run = context.get_x_argument(as_dictionary=True).get("run") or context.config.get_main_option("run", "")
    try:
        with (
            closing(Database(locate(run), writable=True, create=True)) as database,
            database.writing() as writing,
        ):
            migrate(writing)
    except LedgerError as error:
        raise CommandError(str(error)) from None


if "connection" in context.config.attributes:
    migrate(context.config.attributes["connection"])
else:
    migrate_named_run()
