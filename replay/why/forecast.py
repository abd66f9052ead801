"""Which exit a skill is heading for, under rules whose exits read only its comparisons."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle

from ledger.rules.types import Rules, Standing
from replay.why.fading import Fading
from replay.why.life import DatedArms
from replay.why.results import Forecast

HORIZON = 200
"""Steps."""
RECENT = 60
"""Comparisons."""


def forecast(
    standing: Standing, compared: Sequence[DatedArms], pool_size: int, rules: Rules, fading: Fading
) -> Forecast | None:
    """The first exit that the skill meets if its recent steps come again and again."""
    if not compared or len(compared) < rules.settings.min_evidence:
        return None
    first = compared[-min(RECENT, len(compared))].step
    since = max((step for step, _ in compared if step < first), default=standing.step - standing.age)
    recent = [each for each in compared if each.step >= first]
    for later in _future(standing, recent, since, rules, fading):
        for exit_ in rules.exits:
            if exit_.is_met(later, pool_size, rules.settings):
                return Forecast(standing.step - since, exit_.fate, later.step - standing.step)
    return Forecast(standing.step - since, None, HORIZON)


def _future(
    now: Standing, recent: Sequence[DatedArms], since: int, rules: Rules, fading: Fading
) -> Iterator[Standing]:
    """The recent steps with comparisons, evenly spaced at their own pace."""
    updates = defaultdict(list)
    for step, arms in recent:
        updates[step].append(arms)
    gap = (now.step - since) / len(updates)
    discount = fading.left(since, now.step) ** (1 / len(updates))
    scoring, statistics = rules.scoring, now.statistics
    for number, groups in zip(range(1, int(HORIZON / gap) + 1), cycle(updates.values())):
        statistics = scoring.update(scoring.discount(statistics, discount), now.level, groups, rules.settings)
        ahead, estimate = round(number * gap), scoring.estimate(statistics, now.level)
        yield now._replace(
            age=now.age + ahead, step=now.step + ahead, statistics=statistics, estimate=estimate
        )
