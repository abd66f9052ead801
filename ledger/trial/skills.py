"""The skills that a trial tests: all of a folder's, or those that have changed since a commit."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import Literal

from ledger.banks.reading import read_bank
from ledger.banks.walking import Walk
from ledger.common.validation import expanded, validated
from ledger.core.candidates import Candidate
from ledger.errors import LedgerError
from ledger.guards.screening import screened
from ledger.trial.commits import committed
from ledger.writing.import_plan import place_of
from ledger.writing.lineage import label

MAX_SKILLS = 1_000

Change = Literal["added", "edited", "deleted"]


@dataclass(frozen=True)
class TrialSkills:
    """A run gets those of `tested` that it draws, the `old` versions of the rest, and all `unchanged`."""

    tested: dict[str, Candidate]
    old: dict[str, Candidate] = field(default_factory=dict)
    unchanged: dict[str, Candidate] = field(default_factory=dict)
    changes: dict[str, Change] = field(default_factory=dict)
    commit: str | None = None

    def for_run(self, given: Collection[str]) -> dict[str, Candidate]:
        drawn = {name: self.tested[name] for name in given}
        return dict(sorted((self.unchanged | self.old | drawn).items()))

    @property
    def fingerprint(self) -> str:
        parts = (self.tested, self.old, self.unchanged)
        listed = [[(name, _content(each)) for name, each in sorted(part.items())] for part in parts]
        return sha256(repr(listed).encode()).hexdigest()[:12]


def read_skills(
    path: str | PathLike[str], against: str | None = None, allowed: Sequence[str] = ()
) -> TrialSkills:
    """With `against`, a git revision, only what has changed since then is tested.

    `allowed` are places at which what the credential guard finds is no credential.
    """
    skills = TrialSkills(_by_name(path)) if against is None else _changed(expanded(path), against)
    return replace(skills, tested={name: _guarded(each, allowed) for name, each in skills.tested.items()})


def _guarded(skill: Candidate, allowed: Sequence[str]) -> Candidate:
    if found := (result := screened(skill)).findings:
        if places := [place for each in found if (place := place_of(skill, each.place)) not in allowed]:
            raise LedgerError(
                f"A credential was found at {', '.join(places[:3])}. Take it out. "
                "If it is no real one, give --allow with that place."
            )
        result = screened(skill := skill.model_copy(update={"allowed": tuple(each.digest for each in found)}))
    if result.refused:
        raise LedgerError(f"The {result.refused} guard refuses the skill {skill.id!r}.")
    return skill


def _changed(folder: Path, against: str) -> TrialSkills:
    commit, old = _committed(folder, against)
    new = _by_name(folder) if _has_skills(folder) or not old else {}
    same = {name: new[name] for name in new if name in old and _content(new[name]) == _content(old[name])}
    tested = {name: each for name, each in sorted((old | new).items()) if name not in same}
    changes: dict[str, Change] = {
        name: "deleted" if name not in new else "edited" if name in old else "added" for name in tested
    }
    return TrialSkills(
        tested, {name: old[name] for name in tested if changes[name] == "edited"}, same, changes, commit
    )


def _by_name(path: str | PathLike[str]) -> dict[str, Candidate]:
    skills: dict[str, Candidate] = {}
    for each in read_bank(path).whole():
        named = validated(Candidate, dict(each) | {"id": label(each)}, f"{path}, {label(each)[:80]!r}")
        if skills.setdefault(named.id or "", named) is not named:
            raise LedgerError(f"{path} has two skills named {named.id!r}. Rename one.")
    if len(skills) > MAX_SKILLS:
        raise LedgerError(f"{path} is over a trial's limit of {MAX_SKILLS:,} skills.")
    return dict(sorted(skills.items()))


def _content(skill: Candidate) -> str:
    """All that an agent would act on. A file that was only saved anew gives the same."""
    return skill.stored_text.model_dump_json()


def _has_skills(folder: Path) -> bool:
    try:
        return folder.is_dir() and bool(Walk(folder.resolve()).skills)
    except ValueError as error:
        raise LedgerError(f"Cannot read {folder}: {error}.") from None


def _committed(folder: Path, revision: str) -> tuple[str, dict[str, Candidate]]:
    with committed(folder, revision) as (commit, copy):
        try:
            return commit, _by_name(copy) if _has_skills(copy) else {}
        except LedgerError as error:
            raise LedgerError(str(error).replace(str(copy), f"{folder} in {revision}")) from None
