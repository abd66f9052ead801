"""What becomes of each skill of a bank, in a ledger that may have met it before."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from ledger.core import events as ev
from ledger.core.candidates import Candidate
from ledger.core.families import family_key
from ledger.core.skills import SkillText
from ledger.guards import Guards
from ledger.guards.credentials import scrubbed
from ledger.guards.screening import ALLOWED_NOTE, Screened, screened
from ledger.state.admission import GUARD_RULE
from ledger.state.history import History
from ledger.state.library import Library
from ledger.storage.inbox import Request
from ledger.writing.lineage import Lineage, bank_id, is_from_same_file, label

ImportStatus = Literal["admitted", "revision", "waiting", "known", "rejected", "unreadable"]
Change = Literal["new", "edited", "renamed"]
_NAME: TypeAdapter[str] = TypeAdapter(ev.Name)
_MAX_STEM = 190


class ImportResult(NamedTuple):
    """`skill` is the id in the ledger. `findings` are the places at which a credential was found."""

    outcome: ImportStatus
    reason: str = ""
    skill: str | None = None
    change: Change | None = None
    replaces: str | None = None
    findings: tuple[str, ...] = ()
    in_library: bool = False

    def as_decided(self, event: ev.SkillAdmitted | ev.SkillRejected) -> "ImportResult":
        if isinstance(event, ev.SkillRejected):
            return ImportResult("rejected", _why_rejected(event), event.skill, findings=self.findings)
        reason = f"{self.reason} It waits for approval.".lstrip() if event.pending else self.reason
        return self._replace(reason=reason, skill=event.skill, in_library=True)


class _Ancestors(NamedTuple):
    replaces: str | None = None
    restores: str | None = None


class ImportPlan:
    """`results` foretell each skill's fate, but for the duplicate test. Making a plan writes nothing.

    `proposals` has what is to be proposed, by its place among the skills. A sync `deletes` some members, and
    `spares` others that the folder lacks too.
    """

    def __init__(self, request: Request, history: History | None, library: Library, guards: Guards) -> None:
        skills, self._options = request.skills, request.options
        self._library, self._guards, self._lineage = library, guards, Lineage(history, library)
        self._change_count = library.change_count
        self._revises = {
            name: self._lineage.latest(old) for name, old in request.revises.items() if library.level_of(old)
        }
        twins = [*map(self._lineage.twin_of, skills)]
        # A skill whose own text is in the bank has not been edited, and a skill has one heir.
        self._spoken_for = {*filter(None, twins), *self._revises.values(), *self._options.unchanged}
        self._claimed: set[str] = set()
        self._present = self._present_but_not_given(skills)
        matches = [self._match(skill, twin) for skill, twin in zip(skills, twins, strict=True)]
        matches = [
            self._renaming(skill) if match == _Ancestors() else match
            for skill, match in zip(skills, matches, strict=True)
        ]
        missing = [name for name in library.members if self._options.sync and self._is_missing(name)]
        self.deletes = [name for name in missing if self._may_delete(name)]
        self.spares = [name for name in missing if not self._may_delete(name)]

        self._bank_ids = {*map(bank_id, skills)}
        self._numbers: Counter[str] = Counter()
        self._planned: dict[tuple[str, SkillText], str | None] = {}
        self._given: set[str | None] = set()
        self.proposals: dict[int, Screened] = {}
        self.results = [
            match if isinstance(match, ImportResult) else self._propose(place, skills[place], match)
            for place, match in enumerate(matches)
        ]

    def is_for(self, library: Library) -> bool:
        """Whether no skill has changed since the plan was made."""
        return library is self._library and library.change_count == self._change_count

    def _match(self, skill: Candidate, twin: str | None) -> ImportResult | _Ancestors:
        name = bank_id(skill) or ""
        if name in self._revises and twin not in self._library.members:
            return _Ancestors(self._revises.pop(name), twin if self._was_taken_out(twin) else None)
        if twin:
            return self._as_twin(skill, twin)
        edited = self._lineage.edited_by(skill, by_name=self._options.sync)
        ancestor = next((each for each in edited if each not in self._spoken_for), None)
        if erased := self._lineage.erased_after(ancestor, skill):
            self._claimed.update((erased, ancestor or erased))
            remedy = f"give --revises {scrubbed(name) or 'ID'}={ancestor or erased}"
            reason = f"This may be the text that was erased. If it is not, {remedy}"
            return ImportResult("rejected", reason, erased)
        return self._heir_of(ancestor, skill)

    def _as_twin(self, skill: Candidate, twin: str) -> ImportResult | _Ancestors:
        library, latest, is_first = self._library, self._lineage.latest(twin), twin not in self._claimed
        admitted, stored = library.admitted(twin), self._lineage.admitted[twin]
        assert admitted is not None
        self._claimed.add(twin)
        is_moved = _placing(skill) != _placing(stored)
        if twin in library.members:
            is_stale = self._options.sync and (is_moved or not self._lineage.is_saved_alike(twin, skill))
            if is_first and (is_stale or skill.applies == "chosen" != stored.applies):
                return _Ancestors(twin, twin)
        elif is_first and not admitted.lost_trial and self._may_return(skill, twin, latest):
            self._spoken_for.add(latest)
            return _Ancestors(latest, twin)
        reason = f"{twin} has this text ({library.status(admitted, library.rules)})"
        if latest != twin and admitted.fate:
            self._claimed.add(latest)
            fate = f"lost its trial to {admitted.against}" if admitted.lost_trial else None
            reason += f", and {fate or f'{latest} took its place'}. To use it all the same, give --revises"
        elif is_moved:
            reason += ", under another family, key or scope, which it keeps"
        return ImportResult("known", f"{reason}.", twin, in_library=twin in library.members)

    def _was_taken_out(self, name: str | None) -> bool:
        """Whether an operator took it out. What the rules decided on a text stands."""
        skill = self._library.departed.get(name or "")
        return skill is not None and skill.fate in ("revised", "deleted")

    def _may_return(self, skill: Candidate, twin: str, latest: str) -> bool:
        """An old copy that is imported again must not undo an edit that was made elsewhere."""
        if not self._was_taken_out(twin):
            return False
        if latest == twin:
            return True
        present = self._lineage.admitted.get(latest)
        is_undone = present is not None and is_from_same_file(present, skill)
        return latest not in self._spoken_for and (self._options.sync or is_undone)

    def _renaming(self, skill: Candidate) -> _Ancestors:
        """Only a sync sees that the old name is gone. No new name gets a text out of quarantine, though."""

        def is_renamed(name: str) -> bool:
            if self._options.sync and self._is_missing(name) and self._may_delete(name):
                return True
            is_same_file = is_from_same_file(self._lineage.admitted[name], skill)
            return name not in self._spoken_for and (is_same_file or name in self._library.quarantined)

        return self._heir_of(next(filter(is_renamed, self._lineage.renamed_to(skill)), None), skill)

    def _heir_of(self, ancestor: str | None, skill: Candidate) -> _Ancestors:
        if ancestor is None:
            return _Ancestors()
        self._spoken_for.add(ancestor)
        return _Ancestors(ancestor, ancestor if self._lineage.says_the_same(ancestor, skill) else None)

    def _present_but_not_given(self, skills: tuple[Candidate, ...]) -> set[str]:
        """The members whose folders are there, but could not be read or were refused."""
        marks = {*self._options.present} - {str(each.note.get("file_hash")) for each in skills}
        known = self._lineage.admitted

        def marks_of(skill: Candidate) -> Iterator[object]:
            yield from (label(skill), skill.note.get("file_hash"), skill.note.get("folder_name"))

        return {
            name
            for name, member in self._library.members.items()
            if not marks.isdisjoint(
                [name, member.name, *map(str, marks_of(known[name]) if name in known else ())]
            )
        }

    def _is_missing(self, name: str) -> bool:
        line = (name, self._lineage.latest(name))
        found = (self._spoken_for, self._claimed, self._present)
        return not any(version in each for version in line for each in found)

    def _may_delete(self, name: str) -> bool:
        options = self._options
        was_exported = self._lineage.is_this_run({"run": options.run}) and name in options.exported
        return options.everything or was_exported or self._lineage.came_from_a_folder(name)

    def _propose(self, place: int, skill: Candidate, ancestors: _Ancestors) -> ImportResult:
        identity = skill.level, skill.stored_text
        if skill.folder and identity in self._planned:
            return ImportResult("known", "Another folder here has the same skill.", self._planned[identity])
        stem = _usable(bank_id(skill))
        name = stem and self._free_id(stem)
        update: dict[str, object] = {
            "id": name,
            "name": None if name == stem else stem,
            **ancestors._asdict(),
        }
        update["allowed"] = (*skill.allowed, *self._allowed_before(ancestors))
        is_edit = ancestors.replaces in self._library.members and not ancestors.restores
        update["on_trial"] = self._options.trial and is_edit
        result = screened(skill.model_copy(update=update), self._guards)
        findings = tuple(dict.fromkeys(place_of(skill, each.place) for each in result.findings))
        if (rejection := self._lineage.rejection_of(result.candidate)) and self._stands(rejection, result):
            return ImportResult("rejected", _why_rejected(rejection), rejection.skill, findings=findings)
        self._given.add(name)
        self.proposals[place] = result
        if result.refused:
            return ImportResult("rejected", _refusal(result.refused), findings=findings)
        self._planned[identity] = name
        return self._foretold(result.candidate)

    def _free_id(self, stem: str) -> str:
        name = stem
        while (
            name in self._given or self._library.level_of(name) or (name != stem and name in self._bank_ids)
        ):
            self._numbers[stem] += 1
            name = f"{stem[:_MAX_STEM]}-{self._numbers[stem] + 1}"
        return name

    def _allowed_before(self, ancestors: _Ancestors) -> Iterator[str]:
        """An allowed finding stays allowed in the skill's later versions."""
        for earlier in filter(None, map(self._lineage.admitted.get, filter(None, ancestors))):
            if isinstance(allowed := earlier.note.get(ALLOWED_NOTE), dict):
                yield from allowed

    def _stands(self, rejection: ev.SkillRejected, result: Screened) -> bool:
        """Unless the guard now passes the skill, or the skill that it was a duplicate of is gone."""
        if result.refused or rejection.rule.startswith(GUARD_RULE):
            return bool(result.refused)
        original, library = rejection.nearest, self._library
        blocks = (original in library.members and original not in self.deletes) or original in library.banned
        return blocks and not result.candidate.replaces

    def _foretold(self, skill: Candidate) -> ImportResult:
        if not (old := skill.replaces):
            is_taken = skill.name and (skill.name in self._given or self._library.admitted(skill.name))
            remark = f"Another skill has the id {skill.name}; if this is an edit of it, see --revises."
            return ImportResult("admitted", remark if is_taken else "", skill.id, "new")
        reason = f"It takes the place of {old}."
        if skill.on_trial:
            reason = "It is tried against the version in use."
        if old not in self._library.members:
            reason = f"It follows {old}, which had left the library."
        if skill.restores:
            reason += f" It keeps the evidence of {skill.restores}, which said the same."
        if old in self._library.quarantined:
            reason += " It stays in quarantine until someone releases it."
        before = self._lineage.admitted.get(old)
        change: Change = "renamed" if before and _is_renamed(before, skill) else "edited"
        return ImportResult(
            "revision", reason, skill.id, change if old in self._library.members else "new", old
        )


def place_of(skill: Candidate, place: str) -> str:
    """How an account names a place within a skill."""
    return f"{scrubbed(label(skill))[:_MAX_STEM]}/{place}"


def _placing(skill: Candidate) -> tuple[str | None, ...]:
    family = skill.family if skill.level == "task" else None
    return family and family_key(family), skill.key, skill.applies


def _is_renamed(old: Candidate, new: Candidate) -> bool:
    folders = old.note.get("folder_name"), new.note.get("folder_name")
    return label(new) not in (label(old), old.id) or (None not in folders and folders[0] != folders[1])


def _why_rejected(event: ev.SkillRejected) -> str:
    if event.rule.startswith(GUARD_RULE):
        return _refusal(event.rule.removeprefix(f"{GUARD_RULE}: "))
    similarity = next(each.value for each in event.conditions if not each.holds)
    return f"A duplicate of {event.nearest}, at a similarity of {similarity:g}."


def _refusal(guard: str) -> str:
    return f"Refused by a guard: {guard}."


def _usable(name: str | None) -> str | None:
    """An id can never be erased, so one that holds a credential is not taken over."""
    try:
        return _NAME.validate_python(name) if name and scrubbed(name) == name else None
    except ValidationError:
        return None
