"""The rule sets, by name. Each is a composition of selection, assignment, scoring and exits."""

from collections.abc import Callable
from dataclasses import replace
from inspect import signature

from ledger.common.loading import resolve
from ledger.core.events import RunStarted
from ledger.core.settings import Settings
from ledger.errors import LedgerError, suggestion
from ledger.rules import (
    allocation,
    assignment,
    calibrated,
    calibrated_v1,
    d2skill,
    lifecycle,
    own,
    scoring,
    selection,
    trial,
)
from ledger.rules.lifecycle import compare as compare
from ledger.rules.types import Exit as Exit
from ledger.rules.types import Rules as Rules
from ledger.rules.types import Standing as Standing
from ledger.rules.types import not_loaded

DEFAULT_RULES = "calibrated"
RULES_VERSION = 2
"""New steps are decided by this version. Older ones stay, so that `verify` can derive their steps again."""


def paper(settings: Settings) -> Rules:
    return Rules(
        settings,
        description="TrackRL: each skill is injected at random on its own, and judged within groups.",
        measures="skill",
        appraise=selection.by_utility,
        select=selection.select_by_score,
        select_for_use=selection.select_by_score,
        depth=selection.candidates_only,
        reserve=assignment.reserve_one_per_level,
        assign=assignment.assign_independently,
        scoring=scoring.WITHIN_GROUP_CONTRASTS,
        admission=lifecycle.CAPPED_AND_NOVEL,
        maturity=lifecycle.mature,
        exits=(lifecycle.REMOVAL, lifecycle.RETIREMENT),
        evictions=(lifecycle.EVICTION,),
        worth=lifecycle.utility_alone,
    )


def calibrated_rules(settings: Settings) -> Rules:
    settings = settings.with_defaults(**calibrated.DEFAULTS)
    return replace(
        paper(settings),
        description="TrackRL, calibrated: each skill is injected at random on its own, and judged by tests "
        "that stay valid however often they are read.",
        appraise=calibrated.appraise,
        select=allocation.select_for_learning,
        select_for_use=allocation.select_for_use,
        reserve=assignment.reserve_one_unaided,
        scoring=calibrated.RANDOMISED_CONTRASTS,
        admission=calibrated.OPEN_TO_CORRECTIONS,
        maturity=calibrated.tried,
        exits=(calibrated.REMOVAL, calibrated.RETIREMENT),
        evictions=(calibrated.EVICTION,),
        worth=calibrated.best_case,
        allocate=allocation.allocate_chosen,
        allocations=allocation.allocations,
        selects_all_that_always_apply=True,
        limits_reflection_only=True,
        bench=calibrated.BENCH,
        guarantee=calibrated.guarantee(settings),
        carried_over=calibrated_v1.carried_over,
    )


def trial_rules(settings: Settings) -> Rules:
    return replace(
        calibrated_rules(settings.with_defaults(**trial.DEFAULTS)),
        description="A trial: each task is run with a random half of the skills, and again with the other "
        "half. The agent is fixed, so no evidence fades and no skill is benched or leaves.",
        reserve=assignment.reserve_none,
        assign=trial.assign,
        allocations=trial.allocations,
        admission=trial.EVERY_SKILL,
        exits=(),
        evictions=(),
        bench=None,
        guarantee=None,
        stationary=True,
    )


def without_tracking(settings: Settings) -> Rules:
    return replace(
        paper(settings),
        description="TrackRL without tracking: an episode's skills are injected or withheld as one, so a "
        "skill's utility is that of the bundles that it was in.",
        measures="bundle",
        reserve=assignment.reserve_two_unaided,
        assign=assignment.assign_as_bundle,
    )


def without_management(settings: Settings) -> Rules:
    return replace(
        paper(settings),
        description="TrackRL without management: skills are tracked, and none ever leaves.",
        exits=(),
        evictions=(),
    )


def d2skill_rules(settings: Settings) -> Rules:
    return replace(
        paper(settings.with_defaults(exploration=0.05)),
        description="D2Skill: half of each group gets every retrieved skill and half none. A skill's utility "
        "is a running mean of its bundles' gains, with no standard error.",
        measures="bundle",
        select=d2skill.select_then_threshold,
        select_for_use=d2skill.select_then_threshold,
        reserve=d2skill.reserve_second_half,
        assign=assignment.inject_unless_reserved,
        scoring=d2skill.BUNDLE_CREDIT,
        admission=lifecycle.ANY_NEW_TEXT,
        maturity=d2skill.old_enough,
        exits=(),
        evictions=(d2skill.PRUNING,),
        worth=d2skill.utility_and_bonus,
    )


def skillrl(settings: Settings) -> Rules:
    return replace(
        without_management(settings.with_defaults(selected=6)),
        description="SkillRL: every general skill and the nearest of the task's family are always injected. "
        "There is no control arm, so nothing is measured, and no skill leaves.",
        measures=None,
        select=selection.select_general_and_nearest,
        select_for_use=selection.select_general_and_nearest,
        depth=selection.all_general,
        reserve=assignment.reserve_none,
        assign=assignment.inject_unless_reserved,
        scoring=scoring.EXPOSURE_ONLY,
        admission=lifecycle.ANY_NEW_TEXT,
        maturity=lifecycle.always_mature,
    )


def sdar(settings: Settings) -> Rules:
    return replace(
        skillrl(settings),
        description="SDAR: skills are selected as in SkillRL, and withheld from every training episode. "
        "Only the teacher of its loss reads them, so nothing is measured.",
        reserve=assignment.reserve_all,
    )


def grpo(settings: Settings) -> Rules:
    return replace(
        skillrl(settings),
        settings=settings,
        description="GRPO: no skill is used.",
        select=selection.select_none,
        select_for_use=selection.select_none,
    )


RULE_SETS: dict[str, Callable[[Settings], Rules]] = {
    "calibrated": calibrated_rules,
    "paper": paper,
    "no-tracking": without_tracking,
    "no-management": without_management,
    "d2skill": d2skill_rules,
    "skillrl": skillrl,
    "sdar": sdar,
    "grpo": grpo,
    "trial": trial_rules,
}
_LOADED: dict[str, Callable[[Settings], object]] = {}


def load_rules(name: str) -> None:
    """Import a "module:name", for this process to use. Give it a name from the user, never from a ledger."""
    if ":" in name:
        make = resolve("rule set", name)
        try:
            signature(make).bind(Settings())
        except (TypeError, ValueError):
            raise LedgerError(f"The rule set {name!r} must take one argument, the settings.") from None
        _LOADED[name] = make


def rules_of(run: RunStarted) -> Rules:
    """A user's rules that this process has not loaded get a stand-in, which is enough to read the run."""
    if run.own_rules and run.rules not in RULE_SETS | _LOADED:
        return own.stand_in(
            run.rules, run.own_rules, rule_set(run.own_rules.base, run.settings, run.rules_version)
        )
    return rule_set(run.rules, run.settings, run.rules_version)


def rule_set(name: str, settings: Settings, version: int = RULES_VERSION) -> Rules:
    """The result's `settings` have the rule set's own defaults where the given ones name no value."""
    if name not in RULE_SETS | _LOADED:
        if ":" in name:
            raise not_loaded(name)
        raise LedgerError(
            f"There is no rule set {name!r}; this release has: {', '.join(RULE_SETS)}. Your own is named "
            f"module:name.{suggestion(name, RULE_SETS)}"
        )
    if not 1 <= version <= RULES_VERSION:
        raise LedgerError(f"Version {version} of the rules is from a newer release. Upgrade skill-ledger.")
    if name in _LOADED:
        return replace(own.checked(name, _LOADED[name](settings), RULE_SETS), version=version)
    rules = replace(RULE_SETS[name](settings), version=version)
    return calibrated_v1.version_1(rules) if (name, version) == ("calibrated", 1) else rules
