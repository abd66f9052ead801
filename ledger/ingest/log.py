"""A log's files as one: its skills, and each episode once with all that the log says of it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import combinations, groupby, islice
from math import floor
from pathlib import Path
from typing import NamedTuple

from ledger.core.families import family_key
from ledger.errors import LedgerError
from ledger.ingest.formats import is_table, records
from ledger.ingest.keys import Keys
from ledger.ingest.parser import Declaration, LoggedEpisode, Place, Result, no_result, parse
from ledger.ingest.sorter import Sorter

CLOCK_SKEW_SECONDS = 3600
_DAY = 86_400
_EARLIEST_TIME = datetime(1990, 1, 1, tzinfo=UTC).timestamp()
_COMPARED_EPISODES = 20


class EpisodeRecords(NamedTuple):
    """All that a log says of one episode.

    `episode` is None if the log has only its outcome. `results` are in order, and without repeats.
    """

    episode: LoggedEpisode | None
    results: list[Result]
    repeats: int


class Log:
    """Reads every record. One with no step is given its period of `step_hours`, counted from 1970."""

    def __init__(
        self, paths: Sequence[Path], keys: Keys, sorter: Sorter[LoggedEpisode | Result], step_hours: float
    ) -> None:
        self.keys, self._sorter, self._step_seconds = keys, sorter, step_hours * 3600
        self.skills: dict[str, Declaration] = {}
        self.is_timed: bool | None = None
        """Whether its steps come from its timestamps. None if it has only skills."""
        self.first_places: dict[int, Place] = {}
        """Of each step that has episodes."""
        self._unnamed = Counter[tuple[int, str]]()
        self._first_uses: dict[str, tuple[Place, bool]] = {}
        self._has_outcomes, self._without_result = False, list[Place]()
        for rank, path in enumerate(self._in_order(paths)):
            self._read(rank, path)
        if not (self.skills or self.is_timed is not None):
            raise LedgerError(f"{', '.join(map(str, paths))} holds no records.")
        if self._without_result and not self._has_outcomes:
            raise no_result(self._without_result[0])
        keys.require_all_met()
        self._unnamed.clear()
        self._first_uses.clear()

    def by_episode(self) -> Iterator[EpisodeRecords]:
        """Those of groups come step by step."""
        for _, lines in groupby(self._sorter, _identity):
            yield self._records_of([*lines])

    def _lines(self, rank: int, path: Path) -> Iterator[Declaration | LoggedEpisode | Result]:
        for number, record in records(path, self.keys.is_known):
            yield from parse(record, Place(rank, number, str(path)), self.keys)

    def _in_order(self, paths: Sequence[Path]) -> list[Path]:
        """By their first episodes, as the names of rotated files run backwards."""
        starts = {}
        for path in paths if len(paths) > 1 else ():
            episodes = (each for each in self._lines(0, path) if isinstance(each, LoggedEpisode))
            starts[path] = [*islice(episodes, _COMPARED_EPISODES)]
        for one, other in combinations([path for path in starts if starts[path]], 2):
            if not starts[one][0].is_named and all(map(_say_the_same, starts[one], starts[other])):
                raise LedgerError(
                    f"{one} and {other} start with the same episodes, which have no ids and would count "
                    "twice. Give only the longer file."
                )

        def start(path: Path) -> tuple[int, float]:
            return next(((each.step or 0, each.time or 0) for each in starts.get(path, ())), (0, 0))

        return sorted(dict.fromkeys(paths), key=start)

    def _read(self, rank: int, path: Path) -> None:
        previous, is_ordered = 0, not is_table(path)
        for line in self._lines(rank, path):
            if isinstance(line, Declaration):
                if not self._declare(line):
                    continue
                step = line.skill.step
            else:
                step = None if isinstance(line, LoggedEpisode) and line.is_part else line.step
                self._add(line)
            # A counter that starts again would mix two steps. A table's rows have no order.
            if step is not None and step < previous and is_ordered:
                cause = f"step {step} comes after step {previous}, but a log must be in step order."
                raise line.place.error(cause)
            previous = previous if step is None else step

    def _declare(self, new: Declaration) -> bool:
        """False if the skill is known, as when each rotated file starts with the library."""
        place, skill, implied = new
        if skill.embedding and not any(skill.embedding):
            raise place.error("the embedding is all zeros, so it has no direction.")
        known = self.skills.get(skill.id)
        if known is None or (known.implied and not implied):
            self.skills[skill.id] = new
            return True
        if not implied and known.skill != skill.model_copy(update={"step": known.skill.step}):
            raise place.error(
                f"the skill {skill.id!r} was already declared on {known.place.seen_from(place)}, differently."
            )
        return False

    def _add(self, line: LoggedEpisode | Result) -> None:
        step = self._step_of(line)
        if isinstance(line, Result):
            self._has_outcomes = True
            line = line._replace(step=step)
        else:
            name = self._name(line, step)
            if line.result is None:
                if line.group or line.time is None:
                    raise no_result(line.place)
                self._without_result = self._without_result or [line.place]
            result = line.result and line.result._replace(step=step, id=name)
            line = line._replace(step=step, id=name, result=result)
            self.first_places.setdefault(step, line.place)
        self._sorter.add((*_identity(line), line.place.rank, line.place.line), line)

    def _step_of(self, line: LoggedEpisode | Result) -> int:
        if self.is_timed is None:
            self.is_timed = line.step is None
        if self.is_timed != (line.step is None):
            raise line.place.error(
                "some records have a step and some have none. "
                "Give each one, or --ignore step to go by timestamps."
            )
        if line.step == 0:
            raise line.place.error(
                "step 0 holds only the starting skills. Number the episodes' steps from 1."
            )
        if line.step is not None:
            return line.step
        if line.time is None:
            raise line.place.error("step is missing, and so is a timestamp to derive it from. See --map.")
        if line.time < _EARLIEST_TIME:
            raise line.place.error(
                "timestamp is before 1990. Write it in ISO 8601, or in seconds since 1970."
            )
        return floor(line.time / self._step_seconds)

    def _name(self, episode: LoggedEpisode, step: int) -> str:
        """An ungrouped episode may count in any later step, so its id is unique in the whole log."""
        name, group = episode.id, episode.group
        if self.is_timed:
            stem = f"{group[:160]}@{episode.time!r}." if group else f"{episode.time!r}#"
        else:
            stem = f"{group[:180]}." if group else f"{step}#"
        if not (episode.is_part or (name and self.is_timed)):
            name = name or f"{stem}{self._unnamed[step, stem]}"
            self._unnamed[step, stem] += 1
        place, was_grouped = self._first_uses.setdefault(name, (episode.place, bool(group)))
        if was_grouped != bool(group):
            raise _not_unique(name, place, episode.place)
        return name

    def _records_of(self, lines: list[LoggedEpisode | Result]) -> EpisodeRecords:
        parts = [each for each in lines if isinstance(each, LoggedEpisode)]
        episode = self._joined(parts) if parts else None
        results = [each for each in lines if isinstance(each, Result)]
        given = len(results)
        if episode:
            results = [self._after(episode, each) for each in results]
            own = [each.result for each in parts if each.result and each.result.is_judged]
            if not own and (episode.group or episode.time is None):
                if results:
                    raise results[0].place.error(
                        f"the episode {episode.id!r} of {episode.place.seen_from(results[0].place)} awaits "
                        'no outcome. One that does has "success": null and a timestamp.'
                    )
                own = [*filter(None, [episode.result])]
            own = _without_repeats([each._replace(step=episode.step) for each in own])
            results, given = own + results, len(own) + given
        results = _without_repeats(sorted(results, key=lambda each: each.step or 0))
        if episode and episode.group:
            episode = episode._replace(result=results[0])
        return EpisodeRecords(
            episode, results, given - len(results) + sum(not each.is_part for each in parts[1:])
        )

    def _joined(self, parts: list[LoggedEpisode]) -> LoggedEpisode:
        """The rows of an episode, and any record of it that was delivered again."""
        first, draws = parts[0], dict(parts[0].draws)
        for part in parts[1:]:
            same = ["group", "family", "policy", "reserved"] + ["step"] * (not self.is_timed)
            same += [] if part.is_part and first.is_part else ["time", "draws"]
            other = next((name for name in same if _field(part, name) != _field(first, name)), None)
            if any(draws.setdefault(skill, draw)[:2] != draw[:2] for skill, draw in part.draws.items()):
                other = other or "draws"
            if other == "step":
                raise _not_unique(first.id, first.place, part.place)
            if other:
                what = {"time": "another timestamp", "draws": "other assignments"}.get(
                    other, f"another {other}"
                )
                raise part.place.error(
                    f"the episode id {first.id!r} is already used {'in this step, ' * bool(first.group)}"
                    f"on {first.place.seen_from(part.place)}, with {what}."
                )
        earliest = min(parts, key=lambda each: each.time or 0)
        return earliest._replace(place=first.place, draws=draws)

    def _after(self, episode: LoggedEpisode, result: Result) -> Result:
        assert episode.step is not None and result.step is not None
        require_not_before(episode.time, result)
        if result.step < episode.step and not self.is_timed:
            raise no_episode(result)
        return result._replace(step=max(result.step, episode.step))


def require_not_before(began: float | None, result: Result) -> None:
    """An outcome that has only a date may be of any time on that day."""
    if began is not None and result.time is not None:
        latest = result.time + (_DAY if result.time % _DAY == 0 else 0)
        if began - latest > CLOCK_SKEW_SECONDS:
            raise result.place.error(
                f"the outcome is dated {(began - result.time) / 3600:,.1f} hours before its episode "
                f"{result.id!r}. Clocks may differ by one hour. Check its id, timestamp and time zone."
            )


def no_episode(result: Result) -> LedgerError:
    return result.place.error(f"no earlier episode without a group has the id {result.id!r}.")


def _identity(line: LoggedEpisode | Result) -> tuple[int, str]:
    return (line.step or 0) if isinstance(line, LoggedEpisode) and line.group else 0, line.id


def _say_the_same(one: LoggedEpisode, other: LoggedEpisode) -> bool:
    result = other.result and other.result._replace(place=one.place)
    return one == other._replace(place=one.place, result=result)


def _field(episode: LoggedEpisode, name: str) -> object:
    if name == "family":
        return family_key(episode.family or "")
    return episode.draws.keys() if name == "draws" else getattr(episode, name)


def _without_repeats(results: list[Result]) -> list[Result]:
    """An episode may be given up and report later. It has one outcome."""
    kept = results[:1]
    for result in (each for each in results[1:] if each.is_judged):
        if not (last := kept[-1]).is_judged:
            kept.append(result)
        elif (last.success, last.score) != (result.success, result.score):
            raise result.place.error(
                f"the episode {result.id!r} already has another outcome, "
                f"on {last.place.seen_from(result.place)}."
            )
    return kept


def _not_unique(name: str, first: Place, second: Place) -> LedgerError:
    return second.error(
        f"the episode id {name!r} is already used on {first.seen_from(second)}, and that of an episode with "
        "no group must be unique in the log."
    )
