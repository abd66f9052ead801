"""Whether an entry of a bank is a skill that the ledger has met, an edit of one, or another skill."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from ledger.core import events as ev
from ledger.core.candidates import Candidate
from ledger.core.folders import packed
from ledger.core.skills import Level
from ledger.state.history import History, contents
from ledger.state.library import Library
from ledger.state.names import lines, newest
from ledger.writing.stored_skills import as_candidates

FOLDER_FORMAT = "skill-md"
_SHARED_WORDS = 0.7


def bank_id(skill: Candidate) -> str | None:
    """The id that it had in its bank."""
    given = skill.note.get("id")
    return (str(given).strip() or None) if isinstance(given, str | int) else None


def label(skill: Candidate) -> str:
    return bank_id(skill) or skill.text.title


def is_from_same_file(old: Candidate, new: Candidate) -> bool:
    return "file_hash" in new.note and new.note["file_hash"] == old.note.get("file_hash")


class Lineage:
    """The skills that a run has met. With no `history`, the run is still to be made."""

    def __init__(self, history: History | None, library: Library) -> None:
        self._history, self._library = history, library
        self._proposals = {each.skill: each for _, each in history.proposals()} if history else {}
        stored = as_candidates(history.store, [*self._proposals.values()]) if history else {}
        self.admitted = {name: each for name, each in stored.items() if library.admitted(name)}
        """Oldest first, without the erased."""
        # After a rewind ids are given out again, so an export's may mean another skill.
        self._run = history.id if history and self._proposals and not history.set_aside else None
        self._places = {name: place for place, name in enumerate(self._proposals)}
        self._latest = {each.id: newest(line).id for line in lines(library) for each in line}
        self._erased = {
            known_as: name
            for name, each in self._proposals.items()
            if name not in stored
            for known_as in (name, each.name or re.sub(r"-\d+$", "", name))
        }
        imported = {each.skill for act in history.acts() for each in act.proposals} if history else set()
        self._turned_away = {
            (each.level, each.text): name
            for name, each in stored.items()
            if name in imported and name not in self.admitted
        }
        self._by_name: defaultdict[str, list[str]] = defaultdict(list)
        self._by_words: defaultdict[tuple[Level, str], list[str]] = defaultdict(list)
        self._by_part: defaultdict[str, list[str]] = defaultdict(list)
        for name, skill in reversed(self.admitted.items()):
            for known_as in {name, label(skill)}:
                self._by_name[known_as].append(name)
            self._by_words[skill.level, skill.text.whole].append(name)
            for part in {skill.text.principle, skill.text.when_to_apply}:
                self._by_part[part].append(name)

    def latest(self, name: str) -> str:
        return self._latest.get(name, name)

    def came_from_a_folder(self, name: str) -> bool:
        known = self.admitted.get(name)
        return bool(self._proposals[name].files or (known and known.note.get("format") == FOLDER_FORMAT))

    def twin_of(self, entry: Candidate) -> str | None:
        """The skill that says the same and has the same files: one in the library, or else the newest."""
        text, folder = entry.stored_text, entry.folder

        def is_twin(name: str) -> bool:
            stored = self.admitted[name]
            if folder is None or stored.text == text:
                return True
            # Of a skill that was stored without its files, the note has the front matter.
            is_all_there = all(stored.note.get(key) == value for key, value in folder.settings.items())
            return not self._proposals[name].files and len(folder.files) == 1 and is_all_there

        twins = [*filter(is_twin, self._by_words.get((entry.level, entry.text.whole), ()))]
        return max(twins, key=self._library.members.__contains__, default=None)

    def is_saved_alike(self, name: str, entry: Candidate) -> bool:
        """Whether the entry's files are, byte for byte and in their modes, what an export would give."""
        if not (self._history and entry.folder and self.came_from_a_folder(name)):
            return True
        archives = contents(self._history.store, [self._proposals[name].files]).values()
        same_place = self.admitted[name].note.get("folder_name") == entry.note.get("folder_name")
        return same_place and [*archives] == [packed(entry.folder.files)]

    def says_the_same(self, name: str, entry: Candidate) -> bool:
        """Whether the entry differs only in its name, or in files that the ledger did not keep."""
        if (stored := self.admitted.get(name)) is None or stored.level != entry.level:
            return False
        lacks_files = self.came_from_a_folder(name) and not self._proposals[name].files
        ignored = {"title"} if label(stored) != label(entry) else set()
        text = entry.text if lacks_files else entry.stored_text
        return stored.text.model_dump(exclude=ignored) == text.model_dump(exclude=ignored)

    def edited_by(self, entry: Candidate, *, by_name: bool) -> Iterator[str]:
        """The latest skill of each line that the entry may be an edit of, the likeliest first.

        `by_name`, it is enough to have the name of a skill that came from a folder.
        """
        namesakes = self._by_name.get(label(entry), [])
        if self.is_this_run(entry.note.get("exported")):
            evidence = entry.note.get("evidence")
            exported_as = evidence.get("id") if isinstance(evidence, dict) else None
            likely = [name for name in (exported_as or bank_id(entry),) if isinstance(name, str)]
        else:
            likely = [name for name in namesakes if _akin(self.admitted[name], entry)]
            likely.sort(key=lambda name: not is_from_same_file(self.admitted[name], entry))
        others = filter(self.came_from_a_folder, namesakes) if by_name else ()
        return (self.latest(name) for name in (*likely, *others) if name in self.admitted)

    def renamed_to(self, entry: Candidate) -> Iterable[str]:
        """The skills with its principle, and then those with its `when_to_apply` and most of its words."""
        for part in (entry.text.principle, entry.text.when_to_apply):
            for name in self._by_part.get(part, ()):
                if name == self.latest(name) and _share_words(self.admitted[name], entry):
                    yield name

    def erased_after(self, ancestor: str | None, entry: Candidate) -> str | None:
        """An erased skill that the entry may be a copy of, as nothing is left to compare it with."""
        known = filter(None, (ancestor, self._erased.get(bank_id(entry) or "")))
        last = max(known, key=self._places.__getitem__, default=None)
        return None if last in self.admitted else last

    def rejection_of(self, screened: Candidate) -> ev.SkillRejected | None:
        """How an earlier import rejected this text, if one did."""
        name = self._turned_away.get((screened.level, screened.stored_text))
        life = self._history.entries(topic=ev.skill_topic(name)) if name and self._history else ()
        return next((event for _, _, event in life if isinstance(event, ev.SkillRejected)), None)

    def is_this_run(self, stamp: object) -> bool:
        return bool(self._run) and isinstance(stamp, dict) and stamp.get("run") == self._run


def _share_words(old: Candidate, new: Candidate) -> bool:
    was, now = (set(each.text.principle.casefold().split()) for each in (old, new))
    return len(was & now) >= _SHARED_WORDS * len(was | now)


def _akin(old: Candidate, new: Candidate) -> bool:
    """An id proves nothing, as ids repeat across banks. Nor does a title that serves as the id."""
    if _share_words(old, new):
        return True
    return old.text.title == new.text.title and (
        is_from_same_file(old, new)
        or new.text.title != label(new)
        or old.text.when_to_apply == new.text.when_to_apply
    )
