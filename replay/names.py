"""Finding the skill that someone means."""

from ledger.errors import LedgerError, suggestion
from ledger.history import History, skill_texts
from ledger.library import Library

_LISTED = 5


def find_skill(history: History, library: Library, name: str) -> str:
    """The id of the skill with this id, or else with this title or part of one, in any letter case."""
    if library.level_of(name):
        return name
    proposals = {event.skill: (step, event.text) for step, event in history.proposals()}
    texts = skill_texts(history.store, (digest for _, digest in proposals.values()))
    titles = {skill: texts[digest].title for skill, (_, digest) in proposals.items() if digest in texts}
    wanted = _folded(name)
    found = (
        [skill for skill in proposals if skill == name]
        or [skill for skill in proposals if _folded(skill) == wanted]
        or [skill for skill, title in titles.items() if _folded(title) == wanted]
        or [skill for skill, title in titles.items() if wanted and wanted in _folded(title)]
    )
    # A skill's rejected duplicates, and skills of later steps, do not make its title ambiguous.
    found = (
        [skill for skill in found if library.admitted(skill)]
        or [skill for skill in found if library.level_of(skill)]
        or found[:1]
    )
    if not found:
        hint = suggestion(name, [*proposals, *titles.values()])
        raise LedgerError(f"There is no skill {name!r} in {history.store.location}.{hint}")
    if len(found) > 1:
        listed = "; ".join(f"{skill} ({titles.get(skill, '')[:50]})" for skill in found[:_LISTED])
        more = " and more" if len(found) > _LISTED else ""
        raise LedgerError(f"{name!r} fits {len(found)} skills: {listed}{more}. Give one's id.")
    if not library.level_of(skill := found[0]):
        step = proposals[skill][0]
        raise LedgerError(f"The skill {skill!r} was proposed at step {step}, after step {library.step}.")
    return skill


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
