"""The rule sets, by name."""

from collections.abc import Callable

from ledger.errors import LedgerError, suggestion
from ledger.rules import assignment, lifecycle, scoring, selection
from ledger.rules.types import Rules
from ledger.settings import Settings

DEFAULT_RULES = "paper"


def paper(settings: Settings) -> Rules:
    return Rules(
        settings,
        select=selection.select_by_score,
        reserve=assignment.reserve_one_per_level,
        assign=assignment.assign_independently,
        scoring=scoring.WITHIN_GROUP_CONTRASTS,
        maturity=lifecycle.mature,
        exits=(lifecycle.REMOVAL, lifecycle.RETIREMENT),
        evictions=(lifecycle.EVICTION,),
    )


RULE_SETS: dict[str, Callable[[Settings], Rules]] = {"paper": paper}


def rule_set(name: str, settings: Settings) -> Rules:
    if name not in RULE_SETS:
        known = ", ".join(RULE_SETS)
        raise LedgerError(
            f"There is no rule set {name!r}; this release has: {known}.{suggestion(name, RULE_SETS)}"
        )
    return RULE_SETS[name](settings)
