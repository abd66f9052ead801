"""Each skill's row in the table, and its page."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ledger.common.console import printable
from ledger.state.admission import GUARD_RULE
from ledger.state.library import Library
from ledger.storage.store import Store
from replay.report.plain import visible, without_folders
from replay.report.timeline import Columns, Point, columns
from replay.report.versions import Change, changes
from replay.state.skills import short_verdict
from replay.state.verdicts import costs_in_words, effect_in_words
from replay.why.layout import Block, Checklist, ChecklistItem, Section, Table
from replay.why.narration import grounds, results
from replay.why.results import EpisodePair, Why
from replay.why.status import status_in_words
from replay.why.verdicts import verdict_in_words


@dataclass(frozen=True)
class SkillPage:
    """`changes` are from the version that it `replaces`, and None if either was erased."""

    id: str
    title: str
    principle: str | None
    when_to_apply: str | None
    files: list[str]
    level: str
    family: str | None
    status: str
    finding: str | None
    verdict: str
    effect: float | None
    figures: str
    costs: str
    advised: Sequence[str]
    proposed: int
    rejected_for: str | None
    exited: int | None
    exposure: int
    evidence: int
    utility: float | None
    utility_se: float | None
    mastery: float | None
    verdict_in_words: str
    status_in_words: str
    results: list[Section]
    grounds: list[Section]
    versions: list[str]
    replaces: str | None
    changes: list[Change] | None
    pair: EpisodePair | None
    life: Columns | None


def skill_page(why: Why, life: list[Point] | None, library: Library, store: Store) -> SkillPage:
    why = replace(why, origin=replace(why.origin, author=without_folders(why.origin.author)))
    is_judged = why.measures == "skill" and why.admitted is not None
    old, new = library.admitted(why.replaces or ""), library.admitted(why.id)
    return SkillPage(
        id=why.id,
        title=printable(why.shown_title),
        principle=why.principle and visible(why.principle),
        when_to_apply=why.when_to_apply and visible(why.when_to_apply),
        files=[*map(printable, why.files)],
        level=why.level,
        family=why.family and printable(why.family),
        status=why.shown_status,
        finding=why.verdict if is_judged and not why.against else None,
        verdict=short_verdict(why) if is_judged else "",
        effect=why.effect,
        figures=effect_in_words(why).replace("-", "\N{MINUS SIGN}"),
        costs=costs_in_words(why.metrics),
        advised=why.advised,
        proposed=why.admission.step,
        rejected_for=_rejected_for(why) if why.status == "rejected" else None,
        exited=why.exited,
        exposure=why.exposure,
        evidence=why.evidence,
        utility=why.utility,
        utility_se=why.utility_se,
        mastery=why.mastery,
        verdict_in_words=printable(verdict_in_words(why)),
        status_in_words=printable(status_in_words(why)),
        results=_shown(results(why)),
        grounds=_shown(grounds(why)),
        versions=[each.id for each in (*why.ancestors, why, *why.descendants)],
        replaces=why.replaces,
        changes=changes(store, old, new) if old and new else [],
        pair=why.pair,
        life=columns(Point._fields, life) if life else None,
    )


def _rejected_for(why: Why) -> str:
    unmet = next((each.quantity for each in why.admission.conditions if not each.holds), GUARD_RULE)
    return unmet if unmet in ("similarity", "admitted_this_step", GUARD_RULE) else "other"


def _shown(sections: Iterable[Section]) -> list[Section]:
    return [
        Section(printable(each.heading), [*map(_printable, each.blocks)]) for each in sections if each.blocks
    ]


def _printable(block: Block) -> Block:
    match block:
        case Table():
            return Table(block.header, [[*map(printable, row)] for row in block.rows])
        case Checklist():
            return Checklist(
                printable(block.lead), [ChecklistItem(it.met, printable(it.text)) for it in block.checks]
            )
    return printable(block)
