"""Which of the skills near a query are selected (Eq. 1 and 2)."""

import math
from collections.abc import Sequence

from ledger.rules.types import Match, Selected
from ledger.settings import Settings


def retrieved(matches: Sequence[Match], settings: Settings) -> list[Match]:
    """Eq. 1."""
    assert settings.min_similarity is not None
    relevant = [match for match in matches if match.similarity >= settings.min_similarity]
    return sorted(relevant, key=lambda match: -match.similarity)[: settings.candidates]


def rerank_score(match: Match, pool_exposure: int, settings: Settings) -> float:
    """Eq. 2."""
    relevance = (match.similarity + 1) / 2
    bonus = settings.exploration * math.sqrt(math.log(1 + pool_exposure) / (1 + match.exposure))
    return settings.relevance_weight * relevance + (1 - settings.relevance_weight) * (match.utility + bonus)


def select_by_score(matches: Sequence[Match], pool_exposure: int, settings: Settings) -> list[Selected]:
    scored = [
        Selected(match.skill, match.similarity, rerank_score(match, pool_exposure, settings))
        for match in retrieved(matches, settings)
    ]
    return sorted(scored, key=lambda selected: -selected.score)[: settings.selected]
