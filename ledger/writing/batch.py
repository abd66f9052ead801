"""Commands on their way into one commit."""

from collections.abc import Collection, Iterable
from functools import cache
from itertools import islice

from ledger.core import events as ev
from ledger.core.commands import Begin, Command
from ledger.errors import LedgerError
from ledger.guards.credentials import require_no_credential, scrubbed
from ledger.state.episodes import EpisodeState, Key, already_used, followed, handle
from ledger.state.history import contents
from ledger.state.open_episodes import OpenEpisodes
from ledger.storage.records import Commit
from ledger.storage.store import Store

_NAME_FIELDS = frozenset(
    (
        "episode",
        "group",
        "family",
        "task_id",
        "policy",
        "author",
        "name",
        "label",
        "split",
        "scenario",
        "named_group",
        "trace_id",
    )
)


class Batch:
    """Later commands see what earlier ones did. The open episodes change only when it is written."""

    def __init__(self, episodes: OpenEpisodes, store: Store) -> None:
        self._episodes, self._store = episodes, store
        self.commit = Commit(episodes.step)
        self.changed: dict[Key, EpisodeState] = {}
        self.groups: set[str] = set()
        """Those that its commands named."""
        self._found: dict[Key, EpisodeState | None] = {}
        self._tasks: dict[ev.Digest, bytes | None] = {}
        self._as_stored = cache(lambda task: scrubbed(task).encode(errors="replace"))

    def find(self, key: Key) -> EpisodeState | None:
        name, step = key
        if step not in (None, self.commit.step):
            raise LedgerError(f"Episode {name} belongs to step {step}, but {self.commit.step} is open.")
        if key not in self._found:
            self._found[key] = self._episodes.find(key)
        return self.changed.get(key) or self._found[key]

    def expect_new(self, keys: Iterable[Key]) -> None:
        """Spares a query for each, where the caller has made sure that the ledger lacks them."""
        self._found |= dict.fromkeys(keys)

    def look_ahead(self, names: Collection[str]) -> None:
        """Look up some hundred ungrouped episodes at once, which spares a query for each."""
        self._found |= {(name, None): state for name, state in self._episodes.traffic.find_all(names).items()}

    def handle(self, commands: Iterable[Command]) -> list[EpisodeState]:
        """Take all of the commands, or refuse all. Gives each one's episode as it then stands."""
        changed: dict[Key, EpisodeState] = {}
        facts: list[ev.Event] = []
        states, texts = [], self.commit.texts
        sealed_before = len(texts)
        try:
            for command in commands:
                key = command.id, command.step
                state = changed.get(key) or self.find(key)
                new = handle(state, command, self._seal)
                if state and isinstance(command, Begin):
                    self._require_same_task(state, command.task)
                changed |= followed({key: state}.get, self.commit.step, new)
                facts += new
                states.append(changed.get(key) or state)
            require_clean_names(
                self.commit.step, [each for each in facts if isinstance(each, ev.EpisodeBegun)]
            )
        except Exception:
            for raw in list(islice(texts, sealed_before, None)):
                del texts[raw]
            raise
        self.changed |= changed
        self.commit.events += facts
        known = [*filter(None, states)]
        self.groups.update(filter(None, (each.begun.group for each in known)))
        return known

    def task(self, state: EpisodeState) -> bytes | None:
        """As it was stored, without credentials. None if it was erased, or is not known."""
        if (digest := state.begun.task) and digest not in self._tasks:
            self._tasks[digest] = contents(self._store, [digest]).get(digest)
        return self._tasks.get(digest or "")

    def _seal(self, task: str) -> ev.Digest:
        digest = self.commit.seal(raw := self._as_stored(task))
        self._tasks[digest] = raw
        return digest

    def _require_same_task(self, state: EpisodeState, task: str | None) -> None:
        if task is not None and self.task(state) not in (None, self._as_stored(task)):
            raise already_used(state, "task")


def require_clean_names(step: int, events: Iterable[ev.Event]) -> None:
    """What callers named in the events themselves. An assignment only repeats other events' names."""
    fields = (vars(event) for event in events if event.kind != ev.SkillAssigned.kind)
    if names := {each[name] for each in fields for name in _NAME_FIELDS.intersection(each)}:
        require_no_credential(f"Step {step}", *names)
