"""An existing run, for a program that does not train it: reading it, and recording evaluations beside it."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Self, TypeVar

from ledger.common.locking import Lock
from ledger.core import events as ev
from ledger.core.evaluation import SplitScore, counted_results, split_scores
from ledger.core.settings import Settings
from ledger.errors import NoSuchRun
from ledger.guards.credentials import scrubbed
from ledger.redaction.plan import erasers
from ledger.retrieval.adviser import Adviser
from ledger.rules import rule_set
from ledger.state.history import History, contents
from ledger.state.library import Library
from ledger.storage.location import Location, Run
from ledger.storage.store import Store
from ledger.writing.evaluations import Evaluations
from ledger.writing.run_start import require_same_rules
from ledger.writing.writer import Writer

_E = TypeVar("_E", bound=ev.Event)


class Reader:
    """A run as it stood when it was opened. It takes no lock, so the run's writer may go on meanwhile."""

    def __init__(self, run: Run | Location) -> None:
        self._store = Store(run)
        try:
            self._history = History(self._store)
        except BaseException:
            self._store.close()
            raise
        self.location = self._store.location

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._store.close()

    @property
    def id(self) -> str:
        return self._history.id

    @property
    def step(self) -> int:
        """The last closed step."""
        return self._history.last_step

    @property
    def head(self) -> str:
        return self._history.head.hash

    @property
    def was_redacted(self) -> bool:
        return bool(erasers(self._history))

    def events(self, kind: type[_E]) -> list[tuple[int, _E]]:
        """Each event of one kind with its step, without those that were set aside."""
        found = self._history.entries(kinds=[kind.kind])
        return [(step, event) for _, step, event in found if isinstance(event, kind)]

    def library(self, step: int | None = None) -> Library:
        """After a closed step, by default the last. Its `run` has the rules, settings, config and notes."""
        return self._history.library(step)

    def library_version(self, step: int) -> str:
        """Tells the library after `step` from any other that the run had then, as before a rewind."""
        acts = sum(act.step <= step for act in self._history.acts())
        return f"{self._store.link_at(self._history.end_of(step)).hash} {acts}"

    def adviser(self, step: int) -> Adviser:
        """Serves the library as it stood after `step`, with the run's own rules and embedder."""
        return Adviser.after(self._history, step)

    def require_same_settings(self, start: ev.RunStarted) -> None:
        """Refuses, with the differences, what `Ledger` would refuse once the run has episodes."""
        start = start.model_copy(update={"config": scrubbed(start.config)})
        require_same_rules(self.location, self.library().run, start)

    def scores(self, evaluation: str, splits: Collection[str]) -> tuple[list[SplitScore], dict[str, str]]:
        """An evaluation's results by split and mode, and by task id why episodes could not be played."""
        results = self._history.results()
        results = counted_results(
            each for each in results if each.evaluation == evaluation and each.split in splits
        )
        lost = {each.task_id or "": each.problem for each in results if isinstance(each, ev.EpisodeUnplayed)}
        texts = contents(self._store, lost.values())
        return split_scores(results), {task: texts.get(digest, b"").decode() for task, digest in lost.items()}


def run_exists(run: Run) -> bool:
    try:
        Store(run).close()
    except NoSuchRun:
        return False
    return True


def settings_for(rules: str, settings: Settings, embedder: str) -> Settings:
    """`settings` as a run records them, with the defaults of its rules and its embedder filled in."""
    return rule_set(rules, settings.for_embedder(embedder)).settings


def base_rules(rules: str, settings: Settings) -> str:
    """The shipped rule set that a user's own is built on. A shipped one is its own base."""
    own = rule_set(rules, settings).own if ":" in rules else None
    return own.base if own else rules


@contextmanager
def open_evaluations(run: Run) -> Iterator[Evaluations]:
    """Become the writer of a run, whatever its settings are, only to record evaluations in it."""
    with Writer(run) as writer:
        yield Evaluations(writer, Lock(writer.store.location))
