"""Which skills the calibrated rules try, and how often. That is a decision, and makes no claim about any."""

from collections.abc import Iterable, Sequence
from zlib import crc32

from ledger.core.settings import Settings
from ledger.core.verdicts import Verdict
from ledger.rules.selection import relevant, score
from ledger.rules.types import Match, Pool, Posterior, Selected

SMALL_POOL = 20
"""Up to this many skills, each is tried wherever it is retrieved, so that each reaches a verdict."""
REDUCED, SPARING, LEAST = 0.6, 0.3, 0.15
"""Shares of the usual chance of injection."""
PLACES = 3
"""An episode tries at most this many times `selected` skills on their merits."""
OPTIMISM, LEAST_TO_BEAT = 0.7, 0.15
"""A skill is worth a try if its mean plus so many sd is above this, and would rank it among those in use."""


def select_for_learning(matches: Sequence[Match], pool: Pool, settings: Settings) -> list[Selected]:
    """The proven skills, those that could be among the best, one newcomer, and those whose turn it is.

    One group tests them all, so injecting many seldom learns more than injecting few often, at the same risk.
    """
    due = {each.skill for each in matches if has_turn(each.skill, pool)}
    offered = (each for each in matches if each.skill in due or not each.posterior.resting)
    ranked = _ranked(offered, settings.exploration, settings)
    is_crowded = len(ranked) > settings.selected
    hopeful = _hopeful([match for match, _ in ranked], settings)
    proven = [match.skill for match, _ in ranked if match.posterior.proven]
    newcomers = [match.skill for match, _ in ranked if match.posterior.tier == "new"]
    first = [match.skill for match, _ in ranked[:1]]
    chosen = {*hopeful[: PLACES * settings.selected], *first, *proven, *newcomers[:1], *due}
    return [
        _allotted(match, rank, _share(match.posterior, is_crowded, match.skill in due))
        for match, rank in ranked
        if match.skill in chosen
    ]


def select_for_use(matches: Sequence[Match], pool: Pool, settings: Settings) -> list[Selected]:
    """The best skills, with no bonus, and none that looks worse than no skill at all."""
    harmless = [each for each in matches if each.posterior.mean >= 0 and each.posterior.tier != "benched"]
    best = _ranked(harmless, 0.0, settings)[: settings.selected]
    return [Selected(match.skill, match.similarity, rank) for match, rank in best]


def allocate_chosen(match: Match, pool: Pool) -> Selected | None:
    if match.posterior.resting and not has_turn(match.skill, pool):
        return None
    return _allotted(match, 0.0, _share(match.posterior, is_crowded=False, is_due=True))


def allocations(skill: str, benched: bool, verdict: Verdict) -> list[Selected]:
    if not benched and verdict.finding == "helps":
        return [Selected(skill, 0.0, 0.0, proven=True)]
    shares = (REDUCED, SPARING, LEAST) if benched else (1.0, REDUCED, SPARING, LEAST)
    return [Selected(skill, 0.0, 0.0, share) for share in shares]


def has_turn(skill: str, pool: Pool) -> bool:
    """At every step in a small pool. In a large one, verdicts on all would cost too much."""
    period = -(-(pool.size**3) // SMALL_POOL**3)
    return period <= 1 or (pool.step + crc32(skill.encode())) % period == 0


def _hopeful(matches: Sequence[Match], settings: Settings) -> list[str]:
    """Relevance counts, or skills that are good for kindred tasks would keep out those for this one."""
    if len(matches) <= settings.selected:
        return [match.skill for match in matches]
    to_beat = sorted(score(match, 0.0, settings) for match in matches)[-settings.selected]
    bonuses = ((match, OPTIMISM * match.posterior.sd) for match in matches)
    return [
        match.skill
        for match, bonus in bonuses
        if match.posterior.mean + bonus > LEAST_TO_BEAT and score(match, bonus, settings) >= to_beat
    ]


def _share(posterior: Posterior, is_crowded: bool, is_due: bool) -> float:
    if posterior.proven or not is_crowded:
        return REDUCED if posterior.tier == "benched" else 1.0
    if posterior.tier == "promising":
        return 1.0 if is_due else REDUCED
    return REDUCED if is_due else SPARING if posterior.mean >= 0 else LEAST


def _allotted(match: Match, rank: float, share: float) -> Selected:
    return Selected(match.skill, match.similarity, rank, share, match.posterior.proven)


def _ranked(matches: Iterable[Match], optimism: float, settings: Settings) -> list[tuple[Match, float]]:
    scored = (
        (match, score(match, optimism * match.posterior.sd, settings))
        for match in matches
        if relevant(match.similarity, settings)
    )
    return sorted(scored, key=lambda each: -each[1])
