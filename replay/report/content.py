"""All that the page shows, as data."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ledger import Settings
from ledger.common.console import printable
from ledger.common.text import counted
from ledger.core.skills import LEVELS
from ledger.state.history import History
from ledger.storage.location import DEFAULT_RUN, Location
from replay.overview.answer import in_series
from replay.overview.costs import StageTimes, time_by_stage
from replay.overview.findings import (
    SIMULATED,
    all_remarks,
    changes_in_words,
    findings,
    not_yet_counted,
)
from replay.overview.summary import RunKind, Summary, summary
from replay.page.builder import build_page
from replay.report import curves
from replay.report.forest import Forest, forest
from replay.report.plain import without_folders
from replay.report.skills import SkillPage, skill_page
from replay.report.timeline import Columns, FamilyPoint, Timeline, columns
from replay.report.transcripts import ShownEpisode, episodes_of
from replay.sql.audit import AuditResult
from replay.state.skills import HELD
from replay.state.verdicts import error_rate_in_words, unit_of
from replay.why.explainer import Explainer
from replay.why.measured import PAIR_IN_WORDS
from replay.why.results import EpisodePair

_AUDIT_WORDS = {
    "passed": "passed",
    "noted": "found something to note",
    "not checkable": "could not be checked",
}
_NOT_OF_TRIALS = (
    "independence",
    "evaluation_leak",
    "second_opinion",
    "starved",
    "never_retrieved",
    "came_back",
)
"""These audits ask about reflection, retrieval, exits or independent draws, and a trial has none of those."""
_STATES = ("helps", *HELD, "erased")
_SCRIPTS = (
    *("address", "learning", "growth", "plane", "lifecycle", "lives", "families", "time", "audits"),
    *("table", "episode", "skill", "main"),
)


@dataclass(frozen=True)
class ReportContent:
    """`sections` are those that mean something for this run: their ids, and names in the navigation."""

    name: str
    step: int
    head: str
    rules: str
    method: str
    guarantee: str | None
    measures: str | None
    has_capacity: bool
    graded: bool
    derived: bool
    kind: RunKind
    unit: str
    extent: str
    sections: dict[str, str]
    time: StageTimes
    settings: Settings
    seed: int
    embedder: str | None
    simulated: str | None
    alarms: list[str]
    headline: str
    waiting: list[str]
    forest: Forest
    remarks: list[str]
    verdict_notes: str
    findings: list[str]
    training: curves.SuccessCurve
    splits: list[curves.SplitCurves]
    frames: list[int]
    pools: dict[str, dict[str, list[int]]]
    families: list[Columns]
    examples: list[str]
    skills: list[SkillPage]
    episodes: list[ShownEpisode]
    pair_note: str
    audits: list[AuditResult]


def report_page(data: ReportContent) -> bytes:
    return build_page("report/report.html", [f"report/{name}.js" for name in _SCRIPTS], data)


def content(history: History, audits: list[AuditResult], *, transcripts: bool = True) -> ReportContent:
    explainer, overview = Explainer(history), summary(history)
    library = explainer.library
    timeline = Timeline(history, library.rules, {skill.id for skill in overview.verdicts.erased})
    proposed = (*library.members, *library.departed, *library.rejected)
    skills = [
        skill_page(explainer.explain(name), timeline.lives.get(name), library, history.store)
        for name in proposed
    ]
    if overview.is_trial:
        audits = [each for each in audits if each["name"] not in _NOT_OF_TRIALS or each["status"] == "failed"]
    time, splits = time_by_stage(history), curves.evaluations(history)
    return ReportContent(
        name=_name(history.store.location),
        step=library.step,
        head=overview.head,
        rules=overview.rules,
        method=library.rules.description,
        guarantee=library.rules.guarantee,
        measures=overview.measures,
        has_capacity=bool(library.rules.evictions),
        graded=overview.graded,
        derived=overview.derived,
        kind=overview.kind,
        unit=unit_of(overview.is_trial),
        extent=counted(overview.episodes, "run") if overview.is_trial else f"step {library.step}",
        sections=_sections(overview, skills, timeline, bool(splits), bool(time.stages)),
        time=time,
        settings=overview.settings,
        seed=overview.seed,
        embedder=overview.embedder and without_folders(overview.embedder),
        simulated=SIMULATED if overview.simulated else None,
        alarms=list(_alarms(audits)),
        headline=printable(changes_in_words(overview)) or _headline(overview),
        waiting=[] if overview.episodes else [*not_yet_counted(overview)],
        forest=forest(overview),
        remarks=[*map(printable, all_remarks(overview))],
        verdict_notes=error_rate_in_words(overview.derived),
        findings=[*map(printable, findings(overview)), _audit_finding(audits)],
        training=curves.training(history),
        splits=splits,
        frames=timeline.frames,
        pools={
            level: {state: [counts[level, state] for counts in timeline.composition] for state in _STATES}
            for level in LEVELS
        },
        families=[
            {"name": family, **columns(FamilyPoint._fields, points)}
            for family, points in sorted(timeline.families.items())
        ],
        examples=explainer.examples,
        skills=skills,
        episodes=episodes_of(history, _pairs(overview, skills)) if transcripts else [],
        pair_note=PAIR_IN_WORDS,
        audits=audits,
    )


def _sections(
    overview: Summary, skills: Sequence[SkillPage], timeline: Timeline, has_splits: bool, has_times: bool
) -> dict[str, str]:
    """The paper's figures are about a policy that learns in groups, so trials and traffic go without them."""
    changes = not overview.is_trial and overview.steps > 0
    in_groups = overview.kind in ("training", "other")
    compared = in_groups and any(skill.evidence for skill in skills)
    came_or_left = any(skill.proposed or skill.exited for skill in skills)
    varies = any(counts != timeline.composition[0] for counts in timeline.composition)
    outcomes = "Learning" if overview.kind == "training" else "Outcomes"
    wanted = {
        ("verdicts", "Verdicts"): True,
        ("findings", "The trial" if overview.is_trial else "The run"): True,
        ("skills", "Skills"): bool(skills),
        ("learning", outcomes): has_splits or (changes and overview.episodes > 0),
        ("growth", "Library"): changes and varies,
        ("plane", "Utility and mastery"): compared,
        ("lifecycle", "Events"): changes and came_or_left,
        ("lives", "Lives"): compared,
        ("families", "Families"): compared and bool(timeline.families),
        ("time", "Time"): has_times,
        ("audits", "Audits"): True,
        ("method", "Method"): True,
    }
    return dict(section for section, is_wanted in wanted.items() if is_wanted)


def _pairs(overview: Summary, skills: Sequence[SkillPage]) -> list[EpisodePair]:
    """Those of the skills that the answer names come first, and the best measured of the others next."""
    found = overview.verdicts
    named = {skill.id for skill in (*found.helps, *found.harms, *found.negligible, *found.harmed)}
    ranked = sorted(skills, key=lambda skill: (skill.id not in named, -skill.evidence))
    return [skill.pair for skill in ranked if skill.pair]


def _name(location: Location) -> str:
    """The run's own name, without the path or server that leads to it."""
    if location.file is None or location.name != DEFAULT_RUN:
        return location.name
    return (location.own_folder or location.file).name


def _headline(overview: Summary) -> str:
    if overview.measures != "skill":
        return "These rules do not measure what any one skill adds."
    found, which = overview.verdicts, "tried" if overview.is_trial else "in use"
    decided, undecided = len(found.helps) + len(found.harms) + len(found.negligible), len(found.undecided)
    if not decided and found.once_helped:
        return f"No skill {which} has a verdict now, and {len(found.once_helped):,} helped earlier."
    if not decided:
        return f"No skill {which} has a verdict yet." if undecided else f"No skill is {which}."

    def part(number: int, one: str, several: str) -> str:
        return f"{number:,} {several}" if number > 1 else f"{number or 'none'} {one}"

    # "None can go" would seem to speak of those that harm too.
    parts = [part(len(found.helps), "helps", "help"), part(len(found.harms), "harms", "harm")]
    if found.negligible:
        small = ("can go", "can go") if overview.negligible_can_go else ("is negligible", "are negligible")
        parts.append(part(len(found.negligible), *small))
    if undecided:
        parts.append(part(undecided, "is undecided", "are undecided"))
    return f"Of {counted(decided + undecided, 'skill')} {which}, {in_series(parts, 'and')}."


def _alarms(audits: list[AuditResult]) -> Iterator[str]:
    for each in audits:
        if each["status"] == "failed" and each["name"] == "chain":
            yield f"The ledger does not match its hashes. {each['verdict']}"
        elif each["status"] == "failed":
            yield f"The audit {each['name'].replace('_', ' ')} failed. {each['verdict']}"


def _audit_finding(audits: list[AuditResult]) -> str:
    tally = Counter[str](each["status"] for each in audits)
    failed = ", ".join(each["name"].replace("_", " ") for each in audits if each["status"] == "failed")
    parts = [f"{tally['failed']} failed ({failed})" if failed else "none failed"]
    parts += [f"{tally[status]} {words}" for status, words in _AUDIT_WORDS.items() if tally[status]]
    return f"Of {counted(len(audits), 'audit')}, {'; '.join(parts)}."
