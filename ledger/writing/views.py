"""The view of the library that the writer's episodes are served from."""

from ledger.common.locking import Lock
from ledger.retrieval.adviser import Adviser
from ledger.retrieval.embedding import CachedEmbedder
from ledger.retrieval.view import LibraryView
from ledger.writing.inbox_handler import warn_of_failed_import
from ledger.writing.proposals import prepare
from ledger.writing.writer import Writer


class Views:
    """A view lasts until a step closes or an operator acts.

    `adviser` and `embed_imports` take the lock, and all else needs it held.
    """

    def __init__(self, writer: Writer, lock: Lock, embedder: CachedEmbedder | None) -> None:
        self._writer, self._lock, self._embedder = writer, lock, embedder
        self._adviser: Adviser | None = None
        self._last: LibraryView | None = None

    @property
    def adviser(self) -> Adviser:
        self._lock.owner.require()
        if adviser := self._adviser:
            return adviser
        self.embed_imports()
        with self._lock:
            if self._adviser is None:
                self._writer.inbox.take(may_embed=False)
                library = self._writer.library
                self._last = LibraryView(library, self._writer.skill_cache.in_play(library), self._last)
                self._adviser = Adviser(self._last, self._embedder)
            return self._adviser

    def is_current(self, adviser: Adviser) -> bool:
        return adviser is self._adviser

    def take_inbox(self) -> None:
        """An import that is still to be embedded ends the view, so that the next request sees to it."""
        if (inbox := self._writer.inbox).has_requests():
            head = self._writer.store.head
            try:
                inbox.take(may_embed=False)
            finally:
                if self._writer.store.head != head:
                    self.expire()
            if inbox.has_requests():
                self.expire()

    def embed_imports(self) -> None:
        """Fill the embedder's cache for the imports that wait, while other threads are served."""
        with self._lock:
            if not (imports := self._writer.inbox.imports_to_embed()):
                return
            guards = self._writer.guards()
        done = []
        try:
            for number, plan in imports.items():
                prepare([*plan.proposals.values()], self._writer.skill_cache, guards)
                done.append(number)
        except Exception as error:
            warn_of_failed_import(error)
        finally:
            with self._lock:
                self._writer.inbox.embedded(done, failed=imports.keys() - done)

    def expire(self) -> None:
        self._adviser = None

    def forget(self) -> None:
        """After steps are set aside, an id may stand for another skill."""
        self._adviser = self._last = None
