"""One run in a database: append commits, and read them back."""

from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cache
from itertools import chain
from typing import Any, Literal, Self

import sqlalchemy as sa

from ledger.core.events import EVENT_TYPES, Digest
from ledger.errors import Damaged, LedgerError, NoSuchRun, suggestion
from ledger.storage import schema
from ledger.storage.database import Database
from ledger.storage.location import Location, Run, locate
from ledger.storage.records import GENESIS, Commit, Link, Row, Text, digest_of, encode, link_hash

_PAGE = 5_000
_TEXT_PAGE = 500
_INSERT_PAGE = 200
_EVENT, _COMMIT, _TEXT, _INBOX = schema.events.c, schema.commits.c, schema.texts.c, schema.inbox.c

# The statements that run for every commit are built once, as building one takes longer than running it.
_RUN, _UNTIL = sa.bindparam("run", type_=sa.Integer), sa.bindparam("until", type_=sa.BigInteger)
_LINKS = sa.select(*list(_COMMIT)[1:]).where(_COMMIT.run == _RUN, _COMMIT.position >= 1)
_LAST_LINK = _LINKS.where(_COMMIT.position <= _UNTIL).order_by(_COMMIT.position.desc()).limit(1)
_TEXTS = sa.select(_TEXT.digest, _TEXT.salt, _TEXT.content).where(
    _TEXT.run == _RUN, _TEXT.digest.in_(sa.bindparam("digests", expanding=True))
)
_REQUESTS = sa.select(_INBOX.id, _INBOX.request).where(_INBOX.run == _RUN).order_by(_INBOX.id)
_ERASE = (
    schema.texts.update()
    .where(_TEXT.run == sa.bindparam("of_run"), _TEXT.digest == sa.bindparam("erased"))
    .values(salt=None, content=None)
)
_INSERT_COMMIT, _INSERT_TEXT = schema.commits.insert(), schema.texts.insert()


class Store:
    """A "reader" changes nothing, an "operator" can post to the inbox, and a "writer" holds the lock."""

    def __init__(
        self,
        run: Run | Location,
        role: Literal["reader", "operator", "writer"] = "reader",
        *,
        create: bool = False,
    ) -> None:
        self.location, self.role = run if isinstance(run, Location) else locate(run), role
        self._database = Database(self.location, writable=role != "reader", create=create)
        try:
            schema.require_current(self._database, create=create)
            if role == "writer":
                self._database.lock()
                schema.require_current(self._database, to_append=True)
            self._run = self._find_run(create)
            self.head = self._last_link()
            """The newest commit when the store was opened or last appended to. Reads stop there."""
            if self.head is GENESIS and self.has_stray_rows():
                raise Damaged(f"{self.location} has events, but its commits are gone.")
            if self.head is GENESIS and not create:
                raise NoSuchRun(f"Nothing has been written to {self.location} yet.")
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._database.close()

    @property
    def closed(self) -> bool:
        return self._database.closed

    def append(self, commits: Sequence[Commit]) -> None:
        """Write the commits in one transaction, which is durable when this returns."""
        head = self.head
        with self._database.writing() as connection:
            for commit in commits:
                head = self._insert(connection, commit, head)
        self.head = head

    def copy_from(self, source: "Store") -> None:
        """Fill this empty run with another's record up to its head, in one transaction."""
        with self._database.writing() as connection:
            for table in (schema.events, schema.commits, schema.snapshots, schema.texts):
                for page in source._whole(table):
                    rows = [dict(zip(table.c.keys(), row, strict=True), run=self._run) for row in page]
                    connection.execute(table.insert(), rows)
        self.head = self._last_link()

    def rows(
        self, after: int, until: int, *, topic: str | None = None, kinds: Collection[str] | None = None
    ) -> Iterator[Row]:
        """The events in a range of positions. Each page of them is read in a short transaction of its own."""
        query = _events_query(topic is not None, None if kinds is None else frozenset(kinds))
        return chain.from_iterable(self._pages(query, after, until=until, topic=topic))

    def rows_of(self, topics: Collection[str]) -> list[Row]:
        """The events of some hundred topics at once, in order."""
        index = schema.events.alias().c
        query = sa.select(*list(_EVENT)[1:]).where(_EVENT.run == self._run, _EVENT.position == index.position)
        found = self._database.fetch(query.where(index.run == self._run, index.topic.in_(topics)))
        return sorted(row for row in found if row[0] <= self.head.position)

    def links(self) -> Iterator[Link]:
        query = _paged(_LINKS, _COMMIT.position)
        return (_link(row) for page in self._pages(query, 0, until=self.head.position) for row in page)

    def link_at(self, position: int) -> Link:
        """The last commit that ends at or before a position."""
        return next(map(_link, self._fetch(_LAST_LINK, until=position)), GENESIS)

    def has_stray_rows(self) -> bool:
        """Whether events or commits lie outside the chain, as only tampering leaves them."""
        commits = sa.select(_COMMIT.position).where(_COMMIT.run == self._run)
        events = sa.select(_EVENT.position).where(_EVENT.run == self._run)
        last = sa.func.coalesce(commits.order_by(_COMMIT.position.desc()).limit(1).scalar_subquery(), 0)
        strays = (
            commits.where(_COMMIT.position < 1),
            events.where(_EVENT.position < 1),
            events.where(_EVENT.position > last),
        )
        return any(self._database.fetch(query.limit(1)) for query in strays)

    def check_index(self) -> None:
        """Readers find events through an index, which a damaged SQLite file may have at odds with them."""
        if self.location.file:
            with self._database.reading() as connection:
                finding = connection.exec_driver_sql("PRAGMA integrity_check(events)").scalar()
            if finding != "ok":
                raise Damaged(f"The file is damaged: {finding}.")

    def snapshot_links(self, until: int) -> list[Link]:
        """The commits that came with a snapshot, newest first."""
        query = _LINKS.where(_COMMIT.snapshot.is_not(None), _COMMIT.position <= until)
        return [_link(row) for row in self._fetch(query.order_by(_COMMIT.position.desc()))]

    def snapshot(self, link: Link) -> bytes | None:
        """A commit's snapshot, unless it is gone or is not the one that the chain names."""
        table = schema.snapshots.c
        query = sa.select(table.content).where(table.run == self._run, table.position == link.position)
        try:
            found = self._database.fetch(query)
        except LedgerError:
            return None
        return next(
            (raw for (raw,) in found if isinstance(raw, bytes) and digest_of(raw) == link.snapshot), None
        )

    def texts(self, digests: Collection[Digest]) -> dict[Digest, Text]:
        wanted = list(digests)
        return {
            row[0]: Text(*row)
            for start in range(0, len(wanted), _TEXT_PAGE)
            for row in self._fetch(_TEXTS, digests=wanted[start : start + _TEXT_PAGE])
        }

    def all_texts(self) -> Iterator[tuple[Digest, bytes]]:
        """Every text that has not been erased."""
        rows = chain.from_iterable(self._whole(schema.texts))
        return ((digest, content) for _, digest, _, content in rows if content is not None)

    def compact(self) -> None:
        """Rewrite the files that held erased texts and answered requests."""
        self._database.compact(schema.texts.name, schema.inbox.name)

    def post(self, *requests: str) -> None:
        with self._database.writing() as connection:
            connection.execute(
                schema.inbox.insert(), [{"run": self._run, "request": each} for each in requests]
            )

    def requests(self, prefix: str = "") -> dict[int, str]:
        """The inbox, oldest first, or those of its entries that start with a prefix."""
        query = _REQUESTS.where(_INBOX.request.startswith(prefix, autoescape=True)) if prefix else _REQUESTS
        return dict(self._fetch(query))

    def _whole(self, table: sa.Table) -> Iterator[list[Any]]:
        key = table.c[1]
        first = sa.select(table).where(table.c.run == self._run).order_by(key).limit(_TEXT_PAGE)
        query = first = first.where(key <= self.head.position) if key.name == "position" else first
        while page := self._database.fetch(query):
            yield page
            query = first.where(key > page[-1][1])

    def _insert(self, connection: sa.Connection, commit: Commit, previous: Link) -> Link:
        rows = encode(commit, previous.position)
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        snapshot = digest_of(commit.snapshot) if commit.snapshot else None
        link = Link(rows[-1][0], commit.step, time, snapshot, link_hash(previous.hash, time, snapshot, rows))
        self._insert_events(connection, rows)
        connection.execute(_INSERT_COMMIT, {"run": self._run, **link._asdict()})
        if commit.texts:
            texts = [{"run": self._run, **text._asdict()} for text in commit.texts.values()]
            connection.execute(_INSERT_TEXT, texts)
        if commit.snapshot:
            snapshot_row = {"run": self._run, "position": link.position, "content": commit.snapshot}
            connection.execute(schema.snapshots.insert(), snapshot_row)
        if commit.erasures:
            connection.execute(_ERASE, [{"of_run": self._run, "erased": each} for each in commit.erasures])
        if commit.requests:
            connection.execute(schema.inbox.delete().where(_INBOX.id.in_(commit.requests)))
        return link

    def _insert_events(self, connection: sa.Connection, rows: list[Row]) -> None:
        """For speed: many rows a statement, a flat tuple, and "" in place of None, which binds slowly."""
        one = f"({self._run}, ?, ?, ?, ?, NULLIF(?, ''), ?)".replace("?", "?" if self.location.file else "%s")
        for start in range(0, len(rows), _INSERT_PAGE):
            page = rows[start : start + _INSERT_PAGE]
            statement = f"INSERT INTO events VALUES {', '.join([one] * len(page))}"
            connection.exec_driver_sql(statement, tuple(chain.from_iterable(page)))

    def _find_run(self, create: bool) -> int:
        name = self.location.name
        known: dict[str, int] = dict(self._database.fetch(sa.select(schema.runs.c.name, schema.runs.c.id)))
        if name in known:
            return known[name]
        if not create:
            raise NoSuchRun(f"There is no run at {self.location}.{suggestion(name, known)}")
        with self._database.writing() as connection:
            return int(
                connection.scalars(schema.runs.insert().values(name=name).returning(schema.runs.c.id)).one()
            )

    def _last_link(self) -> Link:
        return self.link_at(2**63 - 1)

    def _fetch(self, query: sa.Select[Any], **parameters: object) -> list[Any]:
        return self._database.fetch(query, run=self._run, **parameters)

    def _pages(self, query: sa.Select[Any], after: int, **parameters: object) -> Iterator[Sequence[Any]]:
        while page := self._fetch(query, after=after, **parameters):
            yield page
            if len(page) < _PAGE:
                return
            after = page[-1][0]


def _paged(query: sa.Select[Any], position: sa.ColumnElement[int]) -> sa.Select[Any]:
    return query.where(position > sa.bindparam("after"), position <= _UNTIL).order_by(position).limit(_PAGE)


@cache
def _events_query(by_topic: bool, kinds: frozenset[str] | None) -> sa.Select[Any]:
    query, position = sa.select(*list(_EVENT)[1:]).where(_EVENT.run == _RUN), _EVENT.position
    if by_topic:
        # Asked directly, SQLite passes the index over and scans the run.
        index = schema.events.alias().c
        query = query.where(
            index.run == _RUN, index.topic == sa.bindparam("topic"), index.position == position
        )
        position = index.position
    if kinds is not None:  # asked this way, a kind from a newer release is met and not passed over
        query = query.where(_EVENT.kind.not_in(sorted(EVENT_TYPES.keys() - kinds)))
    return _paged(query, position)


def _link(row: Sequence[Any]) -> Link:
    """SQLite lets any column hold any type."""
    link = Link(*row)
    if [*map(type, (link.position, link.step, link.time, link.hash))] != [int, int, str, str]:
        raise Damaged(f"The commit at position {link.position!r} is malformed.")
    return link
