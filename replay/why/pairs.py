"""Two episodes to read side by side: one that was given a skill, and one from which it was withheld."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain, islice
from typing import NamedTuple

from ledger.core import events as ev
from ledger.state.facts import Facts
from ledger.state.history import History
from replay.why.results import EpisodePair, PairedEpisode

_MOST_STEPS, _MOST_WITH_TRANSCRIPTS = 40, 4


class _EpisodeWithSkills(NamedTuple):
    episode: ev.EpisodeFinished
    given: frozenset[str]


class PairFinder:
    """Both episodes of a pair are of one group and have a transcript."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._groups_of = cache(self._read_groups)

    def of(self, skill: str, steps: Iterable[int], effect: float) -> EpisodePair | None:
        """The pair that differs most in the direction of the effect, in the first few of these steps.

        Of several, it is the one in which the fewest other skills differ.
        """
        sign = -1 if effect < 0 else 1

        def telling(pair: tuple[int, _EpisodeWithSkills, _EpisodeWithSkills]) -> tuple[float, int]:
            _, treated, withheld = pair
            gain = treated.episode.effective_score - withheld.episode.effective_score
            return sign * gain, -len(treated.given ^ withheld.given)

        by_step = ([*self._pairs(skill, step)] for step in islice(dict.fromkeys(steps), _MOST_STEPS))
        found = chain.from_iterable(islice(filter(None, by_step), _MOST_WITH_TRANSCRIPTS))
        if best := max(found, key=telling, default=None):
            step, treated, withheld = best
            return EpisodePair(step, treated.episode.group, _paired(treated, skill), _paired(withheld, skill))
        return None

    def _pairs(self, skill: str, step: int) -> Iterator[tuple[int, _EpisodeWithSkills, _EpisodeWithSkills]]:
        for group in self._groups_of(step).get(skill, {}).values():
            withheld = [each for each in group if skill not in each.given]
            yield from ((step, one, other) for one in group if skill in one.given for other in withheld)

    def _read_groups(self, step: int) -> dict[str, dict[str, list[_EpisodeWithSkills]]]:
        """By skill and group, the episodes with a transcript that drew the skill."""
        transcripts = self._history.facts_of(step, [ev.TranscriptKept.kind])
        if not (kept := {each.episode for each in transcripts if isinstance(each, ev.TranscriptKept)}):
            return {}
        facts = Facts().add(self._history.facts_of(step, [ev.SkillAssigned.kind, ev.EpisodeFinished.kind]))
        assigned = defaultdict(list)
        for assignment in facts.assignments:
            assigned[assignment.episode].append(assignment)
        groups: defaultdict[str, dict[str, list[_EpisodeWithSkills]]] = defaultdict(dict)
        for episode in (each for each in facts.episodes if each.episode in kept):
            own = assigned[episode.episode]
            played = _EpisodeWithSkills(episode, frozenset(each.skill for each in own if each.injected))
            for assignment in (each for each in own if 0 < each.probability < 1):
                groups[assignment.skill].setdefault(episode.group, []).append(played)
        return groups


def _paired(played: _EpisodeWithSkills, skill: str) -> PairedEpisode:
    episode = played.episode
    return PairedEpisode(
        episode.episode, episode.success, episode.effective_score, sorted(played.given - {skill})
    )
