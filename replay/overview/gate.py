"""Whether a pipeline may go on: no skill in use harms, or in a trial against a commit, no change does."""

from dataclasses import dataclass, replace

from ledger.common.text import counted, table, wrapped
from ledger.core import events as ev
from ledger.errors import LedgerError
from ledger.state.episodes import Ended
from ledger.state.history import History
from ledger.state.library import Library
from ledger.state.verdicts import judged_library
from replay.state.skills import SkillState, changes_on_trial, skill_states, verdict_row

_EPISODE_KINDS = [
    each.kind
    for each in (
        ev.EpisodeBegun,
        ev.SkillsHandedOut,
        ev.SkillAssigned,
        ev.EpisodeFinished,
        ev.EpisodeUnfinished,
    )
]


@dataclass(frozen=True)
class GateResult:
    """If it `compares_changes`, the counts and verdicts are of changes, such as the deletion of a skill."""

    passed: bool
    step: int
    trial: bool
    compares_changes: bool
    in_use: int
    undecided: int
    harms: list[SkillState]


def gate(history: History) -> GateResult:
    library = judged_library(history)
    assert library.run is not None
    if library.rules.measures != "skill":
        raise LedgerError(
            f"The {library.run.rules} rules do not measure what any one skill adds, so they give no verdicts."
        )
    compares_changes = bool(changes_on_trial(library))
    judged = _changes(history, library) if compares_changes else _in_use(history, library)
    # A removed skill gathers no more evidence, so it would never reach the verdict.
    harms = [skill for skill in judged if skill.verdict == "harms" or skill.status == "removed"]
    undecided = sum(skill.verdict == "undecided" and skill.status != "removed" for skill in judged)
    trial = library.rules.stationary
    return GateResult(not harms, library.step, trial, compares_changes, len(judged), undecided, harms)


def _in_use(history: History, library: Library) -> list[SkillState]:
    outside = _used_outside(history)
    skills = filter(None, map(library.admitted, sorted({*library.members, *outside})))
    states = skill_states(history, library, skills)
    return [skill for skill in states if (skill.is_in_use or skill.id in outside) and not skill.against]


def _changes(history: History, library: Library) -> list[SkillState]:
    # Imported here, so that the commands start without the code that runs trials.
    from ledger.trial.results import read_results

    found = {each.id: each for each in read_results(history).skills}
    return [
        replace(skill, verdict=it.verdict, interval=it.interval, effect=it.effect, metrics=it.metrics)
        for skill in skill_states(history, library)
        if (it := found.get(skill.id))
    ]


def _used_outside(history: History) -> set[str]:
    """An agent that only sends its log goes on using a skill that the ledger has removed or quarantined.

    These were injected in the last step in which episodes began, whether or not their outcomes have come.
    """
    for step in range(history.last_step, 0, -1):
        events = history.facts_of(step, _EPISODE_KINDS)
        begun = {
            each.episode
            for each in events
            if isinstance(each, ev.EpisodeBegun) or (isinstance(each, Ended) and each.started is None)
        }
        if not begun:
            continue
        assigned = [each for each in events if isinstance(each, ev.SkillAssigned)]
        for each in events:
            assigned += (
                each.assignments if isinstance(each, ev.SkillsHandedOut | ev.EpisodeUnfinished) else ()
            )
        return {it.skill for it in assigned if it.draw == "outside" and it.injected and it.episode in begun}
    return set()


def gate_as_text(result: GateResult) -> str:
    judged = f"the {counted(result.in_use, 'skill')} in use after step {result.step}"
    if result.trial:
        judged = f"the {counted(result.in_use, 'change' if result.compares_changes else 'skill')} tried"
    if result.passed:
        undecided = f" Still undecided: {result.undecided:,}." if result.undecided else ""
        return f"Passed: of {judged}, none is known to harm.{undecided}"
    verb = "harms" if len(result.harms) == 1 else "harm"
    cells = [verdict_row(skill, result.trial) for skill in result.harms]
    rows = table(["skill", "effect", "span", "metrics", "title"], cells, "  ")
    return f"Failed: of {judged}, {len(result.harms):,} {verb}.\n{rows}\n{wrapped(_advice(result), '')}"


def _advice(result: GateResult) -> str:
    if result.compares_changes:
        return "Each effect is that of the change: of adding, editing or deleting the skill."
    if result.trial:
        return "Take a skill that harms out of its folder, or edit it, and try the folder again."
    if all(skill.is_in_use for skill in result.harms):
        return "`ledger quarantine RUN SKILL --reason TEXT` takes a skill out of use."
    advice = "The log's last step still injects a skill that the ledger has let go. Take it from the agent."
    if any(skill.verdict != "harms" for skill in result.harms):
        advice += " One that the rule for harm removed counts here, even if that was short of a verdict."
    return advice
