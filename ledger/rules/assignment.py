"""Which selected skills an episode is given (Eq. 4)."""

from hashlib import sha256

from ledger.rules.types import Assignment, Seat
from ledger.settings import Settings
from ledger.skills import LEVELS, Level


def keyed_uniform(seed: int, *key: int | str) -> float:
    """A number in [0, 1) that depends on its arguments alone, so that an auditor can draw it again."""
    digest = sha256("\n".join(map(str, (seed, *key))).encode()).digest()
    return (int.from_bytes(digest[:8]) >> 11) / 2**53


def reserve_one_per_level(place_in_group: int) -> Level | None:
    return LEVELS[place_in_group] if place_in_group < len(LEVELS) else None


def assign_independently(seat: Seat, skill: str, level: Level, settings: Settings) -> Assignment:
    """Eq. 4."""
    if seat.reserved == level:
        return Assignment(injected=False, probability=0.0, draw="fixed")
    probability = settings.injection_probability
    injected = keyed_uniform(seat.seed, seat.step, seat.episode, skill) < probability
    return Assignment(injected, probability, draw="hashed")
