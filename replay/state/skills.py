"""A skill after a step."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ledger.common.text import ERASED, plus_minus, table
from ledger.core import events as ev
from ledger.core.skills import Level, SkillText
from ledger.core.verdicts import NO_VERDICT, Finding
from ledger.rules.metrics import MetricEffect, metric_effect
from ledger.rules.types import Rules
from ledger.state.history import History, skill_texts
from ledger.state.library import Library, Skill
from ledger.state.verdicts import episodes_needed, family_verdicts
from replay.state.verdicts import (
    VerdictState,
    costs_in_words,
    effect_in_words,
    extent_in_words,
    past_in_words,
    verdict_state,
)

HELD = ("active", "incubating", "benched", "pending", "quarantined")
STATUSES = (*HELD, "retired", "removed", "evicted", "revised", "deleted", "rejected")
ADVICE: dict[ev.Fate, str] = {
    "removed": "removing it as harmful",
    "retired": "retiring it",
    "evicted": "evicting it",
}
SKILL_HEADER = (
    *("skill", "level", "family", "status", "steps", "verdict", "effect (interval)"),
    *("evidence", "utility", "mastery", "title"),
)


@dataclass(frozen=True)
class SkillState(VerdictState):
    """An erased skill has no texts. A rejected one has no `admitted`, `utility` or `mastery`.

    `lapsed` is the last verdict that has ended. `families` and `metrics` are by name.
    """

    id: str
    level: Level
    family: str | None
    status: str
    erased: bool
    advised: tuple[ev.Fate, ...]
    banned: bool
    replaces: str | None
    restores: str | None
    admitted: int | None
    exited: int | None
    evidence: int
    exposure: int
    utility: float | None
    utility_se: float | None
    mastery: float | None
    mastery_se: float | None
    lapsed: VerdictState | None
    families: dict[str, VerdictState]
    episodes_needed: int | None
    metrics: dict[str, MetricEffect]
    title: str | None
    principle: str | None
    when_to_apply: str | None

    @property
    def shown_title(self) -> str:
        return self.title or ERASED

    @property
    def shown_status(self) -> str:
        return "erased" if self.erased and self.status in HELD else self.status

    @property
    def is_in_use(self) -> bool:
        return self.status in ("active", "incubating", "benched") and not self.erased

    def families_with(self, verdict: Finding) -> list[str]:
        return [name for name, each in self.families.items() if each.verdict == verdict]

    @property
    def helped_until(self) -> int | None:
        """The last step that it is known to have helped in, by its present verdict or the one before."""
        last = self if self.verdict == "helps" else self.lapsed
        return (
            last.span.last_step
            if last and last.span and last.verdict == "helps" and not last.against
            else None
        )


def skill_states(
    history: History, library: Library, skills: Iterable[Skill] | None = None
) -> list[SkillState]:
    """By default of every skill admitted so far, in that order. `library` is a `judged_library`."""
    if skills is None:
        skills = sorted([*library.members.values(), *library.departed.values()], key=lambda it: it.number)
    skills = list(skills)
    texts, rules = skill_texts(history.store, (skill.text for skill in skills)), library.rules
    return [_state(library, rules, skill, texts.get(skill.text)) for skill in skills]


def rejected_states(
    history: History, library: Library, proposals: Iterable[ev.SkillProposed]
) -> list[SkillState]:
    return [
        replace(each, status="rejected", admitted=None, utility=None, mastery=None, mastery_se=None)
        for each in skill_states(history, library, map(Skill.proposed, proposals))
    ]


def _state(library: Library, rules: Rules, skill: Skill, text: SkillText | None) -> SkillState:
    if rules.measures != "skill" and not skill.fate:  # in a branch, nothing would end the parent's verdict
        lapsed = skill.verdict if skill.verdict.is_decided else skill.lapsed
        skill = replace(skill, verdict=NO_VERDICT, lapsed=lapsed)
    standing = library.standing(skill, rules)
    return SkillState(
        **vars(verdict_state(skill.verdict)),
        id=skill.id,
        level=skill.level,
        family=skill.family,
        status=library.status(skill, rules),
        erased=text is None,
        advised=skill.advised,
        banned=skill.id in library.banned,
        replaces=skill.replaces,
        restores=skill.restores,
        admitted=skill.admitted,
        exited=skill.exited,
        evidence=standing.statistics.evidence,
        exposure=standing.statistics.exposure,
        utility=standing.estimate.utility,
        utility_se=standing.estimate.utility_se,
        mastery=standing.estimate.mastery,
        mastery_se=standing.estimate.mastery_se,
        lapsed=verdict_state(skill.lapsed) if skill.lapsed else None,
        families={name: verdict_state(each) for name, each in family_verdicts(library, skill).items()},
        episodes_needed=episodes_needed(library, skill),
        metrics={name: metric_effect(sums) for name, sums in sorted(skill.metrics.items())},
        title=text.title if text else None,
        principle=text.principle if text else None,
        when_to_apply=text.when_to_apply if text else None,
    )


def changes_on_trial(library: Library) -> dict[str, str]:
    """In a trial against a commit, whether each skill that differs was added, edited or deleted."""
    changes = library.run.notes.get("changes") if library.run and library.rules.stationary else None
    return {name: str(change) for name, change in changes.items()} if isinstance(changes, dict) else {}


def rate_in_words(rate: float, graded: bool) -> str:
    """A mean score, or a rate of success."""
    return f"{rate:.2f}" if graded else f"{rate:.0%}"


def skill_table(skills: Sequence[SkillState], indent: str = "") -> str:
    return table(SKILL_HEADER, [*map(skill_row, skills)], indent)


def skill_row(skill: SkillState) -> list[str]:
    return [
        skill.id,
        skill.level,
        (skill.family or "")[:24],
        skill.shown_status,
        "" if skill.admitted is None else f"{skill.admitted}-{'' if skill.exited is None else skill.exited}",
        short_verdict(skill),
        effect_in_words(skill),
        str(skill.evidence),
        plus_minus(skill.utility, skill.utility_se, "+.3f") if skill.evidence else "",
        plus_minus(skill.mastery, skill.mastery_se, ".2f") if skill.exposure else "",
        skill.shown_title[:60],
    ]


def short_verdict(skill: SkillState) -> str:
    if skill.admitted is None:
        return ""
    if skill.against:
        return f"{skill.verdict} against {skill.against}"
    if skill.verdict == "undecided" and skill.lapsed and not skill.lapsed.against:
        return f"undecided; {past_in_words(skill.lapsed)}"
    return skill.verdict


def verdict_row(skill: SkillState, trial: bool) -> list[str]:
    """Its id, effect, span, clear effects on the metrics, and its title unless that repeats the id."""
    span = extent_in_words(skill.span, trial) if skill.span else ""
    title = "" if skill.title == skill.id else skill.shown_title[:50]
    return [skill.id, effect_in_words(skill), span, costs_in_words(skill.metrics), title]
