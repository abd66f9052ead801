"""The episodes that the page holds: a pair for each of the skills that matter most, as far as room goes."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from ledger.state.history import History
from replay.episode import EpisodeRecord, TranscriptTurn, outcome_in_words, read_episode
from replay.report.plain import visible
from replay.state.verdicts import amount
from replay.why.results import EpisodePair

MAX_PAIRS, MAX_CHARACTERS = 50, 3_000_000
MAX_TURNS, MAX_TEXT = 40, 4_000


@dataclass(frozen=True)
class ShownTurn:
    """`shown` lacks what it repeats of the last turn."""

    number: int
    speaker: str
    skills: tuple[str, ...]
    shown: str
    reply: str
    errors: str
    status: str | None


@dataclass(frozen=True)
class ShownEpisode:
    """A long one lacks its middle turns."""

    id: str
    step: int
    outcome: str
    metrics: str
    task: str
    given: list[str]
    withheld: list[str]
    turns: list[ShownTurn]


def episodes_of(history: History, pairs: Iterable[EpisodePair]) -> list[ShownEpisode]:
    found: dict[tuple[int, str], ShownEpisode] = {}
    room = MAX_CHARACTERS
    for pair in islice(pairs, MAX_PAIRS):
        for name in (pair.treated.episode, pair.withheld.episode):
            if (pair.step, name) not in found:
                episode = found[pair.step, name] = _shown(read_episode(history, name, pair.step), pair.step)
                room -= sum(len(turn.shown + turn.reply + turn.errors) for turn in episode.turns)
        if room < 0:
            break
    return [*found.values()]


def _shown(episode: EpisodeRecord, step: int) -> ShownEpisode:
    turns = [*enumerate(episode.turns or (), 1)]
    if len(turns) > MAX_TURNS:
        turns = turns[: MAX_TURNS // 2] + turns[-MAX_TURNS // 2 :]
    return ShownEpisode(
        id=episode.id,
        step=step,
        outcome=outcome_in_words(episode),
        metrics=visible(", ".join(f"{name} {amount(value)}" for name, value in episode.metrics.items())),
        task=_clipped(episode.task or ""),
        given=episode.given,
        withheld=episode.withheld,
        turns=[_turn(*each) for each in turns],
    )


def _turn(number: int, turn: TranscriptTurn) -> ShownTurn:
    shown, reply, errors = map(_clipped, (turn.shown[turn.repeated :], turn.reply, turn.errors or ""))
    return ShownTurn(number, turn.speaker, turn.skills, shown, reply, errors, turn.status)


def _clipped(text: str) -> str:
    text, half = text.strip("\n"), MAX_TEXT // 2
    if len(text) > MAX_TEXT:
        text = f"{text[:half]}\n[{len(text) - MAX_TEXT:,} characters are left out]\n{text[-half:]}"
    return visible(text)
