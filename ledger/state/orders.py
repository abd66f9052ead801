"""Operators' acts that stand for a text, under whatever id it returns, as it does after a rewind."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ledger.core import events as ev
from ledger.core.skills import SkillText
from ledger.state.changes import Changes
from ledger.state.history import History, contents, skill_texts
from ledger.state.library import Library
from ledger.storage.inbox import waiting_requests
from ledger.storage.records import Entry
from ledger.storage.store import Store


class StandingOrders:
    """The quarantines, approvals, releases and deny patterns in force. Acts that were set aside count too."""

    def __init__(self, store: Store) -> None:
        self._store, self._position = store, 0
        self._patterns: dict[str, set[ev.Digest]] = {}
        self._quarantines: dict[SkillText | None, ev.OperatorActed] = {}
        self._revisions: defaultdict[SkillText, set[SkillText]] = defaultdict(set)
        """The texts that took over a text's quarantine, by replacing it."""
        self._approvals: dict[SkillText | None, ev.OperatorActed] = {}
        self._pardons: dict[SkillText | None, tuple[ev.OperatorActed, Entry]] = {}
        self._checked = Changes()

    def patterns(self) -> dict[str, set[ev.Digest]]:
        """The deny patterns in force, each with the texts that hold it."""
        self._catch_up()
        return self._patterns

    def denied(self) -> tuple[str, ...]:
        """A pattern that waits in the inbox holds already, as this step's candidates are used in the next."""
        waiting = (each.pattern for each in waiting_requests(self._store).values() if each.act == "deny")
        return *self.patterns(), *filter(None, waiting)

    def concern_skills(self) -> bool:
        self._catch_up()
        return bool(self._quarantines or self._approvals or self._pardons)

    def due(self, library: Library, texts: Mapping[str, SkillText | None]) -> Iterator[ev.OperatorActed]:
        """The acts to make again, so that the library is as its operators left it."""
        history = self._catch_up()
        changed = self._checked.unseen(library)
        self._checked.mark_seen(library)
        for skill in sorted(filter(None, map(library.members.get, changed)), key=lambda each: each.number):
            name, text = skill.id, texts[skill.id]
            if name not in library.quarantined and text in self._quarantines:
                yield self._quarantines[text].model_copy(update={"skill": name})
            if skill.pending and text in self._approvals:
                yield self._approvals[text].model_copy(update={"skill": name})
        for name in changed if self._pardons else ():
            if name in library.banned and (pardon := self._pardons.get(texts[name])):
                release, removal = pardon
                # A release answers one removal. Only where that was set aside does it answer the next.
                if not history.counts(removal.position, removal.step):
                    yield release.model_copy(update={"skill": name})

    def _catch_up(self) -> History:
        history = History(self._store)
        for at, _, act in history.recorded(
            self._position, history.head.position, topic=ev.OperatorActed.kind
        ):
            assert isinstance(act, ev.OperatorActed)
            if act.pattern:
                self._follow_pattern(act)
            elif act.skill:
                self._follow(act, act.skill, History(self._store, at))
                self._checked = Changes()
            elif act.act == "import" and self._quarantines:
                self._follow_import(at, history)
                self._checked = Changes()
        self._position = history.head.position
        return history

    def _follow_pattern(self, act: ev.OperatorActed) -> None:
        for digest, raw in contents(self._store, [act.pattern]).items():
            if act.act == "deny":
                self._patterns.setdefault(raw.decode(), set()).add(digest)
            else:
                self._patterns.pop(raw.decode(), None)

    def _follow(self, act: ev.OperatorActed, skill: str, then: History) -> None:
        life = list(then.entries(topic=ev.skill_topic(skill)))
        if text := self._text(life):
            if act.act == "quarantine":
                self._quarantines[text] = act
            elif act.act == "approve":
                self._approvals[text] = act
            elif act.act == "release":
                self._release(text)
                if isinstance(last := life[-1].event, ev.SkillExited) and last.fate == "removed":
                    self._pardons[text] = act, life[-1]

    def _follow_import(self, at: int, history: History) -> None:
        """A revision stays in quarantine even if a rewind takes away the skill that it replaced."""
        proposals: dict[str, ev.SkillProposed] = {}
        for _, _, event in history.recorded(at, history.head.position):
            if isinstance(event, ev.SkillProposed):
                proposals[event.skill] = event
            elif isinstance(event, ev.SkillAdmitted) and (old := proposals[event.skill].replaces):
                was = self._text(History(self._store, at).entries(topic=ev.skill_topic(old)))
                if was and was in self._quarantines:
                    for text in skill_texts(self._store, [proposals[event.skill].text]).values():
                        self._quarantines[text] = self._quarantines[was]
                        self._revisions[was].add(text)
            elif not isinstance(event, ev.SkillAdmitted | ev.SkillRejected | ev.SkillExited):
                return

    def _release(self, text: SkillText) -> None:
        self._quarantines.pop(text, None)
        for revision in self._revisions.pop(text, ()):
            self._release(revision)

    def _text(self, life: Iterable[Entry]) -> SkillText | None:
        digests = [entry.event.text for entry in life if isinstance(entry.event, ev.SkillProposed)]
        return next(iter(skill_texts(self._store, digests[-1:]).values()), None)
