"""What a log adds to a ledger. All of it is checked here, before anything is written."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from heapq import merge
from itertools import groupby, islice
from operator import itemgetter

from ledger.core import events as ev
from ledger.core.commands import Assign, Begin, Command, Report
from ledger.core.families import family_key
from ledger.core.outcomes import Outcome
from ledger.core.settings import Settings
from ledger.core.skills import Level, is_free_of
from ledger.errors import LedgerError, suggestion
from ledger.ingest.chances import Chances
from ledger.ingest.log import EpisodeRecords, Log, no_episode, require_not_before
from ledger.ingest.parser import Declaration, LoggedEpisode, Place, Result, SkillLine
from ledger.ingest.recorded import Recorded
from ledger.ingest.sorter import Sorter
from ledger.state.episodes import EpisodeState, Key, handle

MAX_STEP_JUMP = 10_000
MAX_EMPTY_STEPS = 100_000
_PAGE = 500
_HOW_TO_DECLARE = " Give it a skill record, or bring it in with `ledger import` first."
_IDENTITY = ("group", "family", "policy", "reserved")

Addition = tuple[int, LoggedEpisode | Result]


class IngestPlan:
    """`offset` turns the log's steps into the ledger's. `imports` are skills that come before any step."""

    def __init__(
        self, log: Log, recorded: Recorded, settings: Settings, offset: int, sorter: Sorter[Addition]
    ) -> None:
        self._log, self._recorded, self._settings = log, recorded, settings
        self._offset, self._additions = offset, sorter
        self.imports: list[SkillLine] = []
        self.candidates = defaultdict[int, list[SkillLine]](list)
        self.used_at_once: set[str] = set()
        """The candidates that episodes of their own step had already."""
        self.chances = Chances()
        self.episodes = self.repeats = 0
        self.first_places: dict[int, Place] = {}
        """Of each step that something is added to."""
        self._levels: dict[str, tuple[Level, int]] = {
            name: (each.level, 0) for name, each in recorded.proposals.items()
        }
        self._group_sizes = Counter[tuple[int, object]]()
        self._known = Counter[tuple[int, str | None]]()
        for declaration in self._declarations():
            self._add_skill(declaration)
        episodes = log.by_episode()
        while page := {self._key(records): records for records in islice(episodes, _PAGE)}:
            states = recorded.find([*page])
            for key, records in page.items():
                self._add_records(records, states.get(key))
        self._require_nothing_left_out()
        self._require_no_leaps()

    @property
    def lone_episodes(self) -> tuple[int, int]:
        """How many of the log's episodes have none to be compared with: of groups, and ungrouped."""
        lone = [isinstance(group, str) for (_, group), size in self._group_sizes.items() if size == 1]
        return sum(lone), len(lone) - sum(lone)

    def steps(self) -> Iterator[tuple[int, list[Command], float | None]]:
        """Each step to close, with the commands of its episodes and outcomes, and their latest time."""
        reopened = [self._recorded.last_step] * self._recorded.is_reopened
        anyway = [(step, None) for step in sorted([*self.candidates, *reopened])]
        for step, additions in groupby(merge(anyway, self._additions, key=itemgetter(0)), key=itemgetter(0)):
            lines = [line for _, line in additions if line]
            commands = [command for line in lines for command in self._commands(line, step)]
            yield step, commands, max((each.time for each in lines if each.time is not None), default=None)

    def _declarations(self) -> list[Declaration]:
        """A table's rows stand for their skills, unless an unknown one is more likely a mistake."""
        skills, known = self._log.skills.values(), {*map(str.casefold, self._levels)}
        declared = [each for each in skills if not each.implied]
        return declared or [each for each in skills if each.skill.id.casefold() not in known]

    def _add_skill(self, declaration: Declaration) -> None:
        place, skill, _ = declaration
        step, last_step = skill.step, self._recorded.last_step
        if skill.id in self._levels:
            if difference := self._recorded.difference(skill):
                raise self._contradiction(place, difference)
            return
        if step is None or step == last_step == 0:
            self.imports.append(skill)
        elif step == 0:
            cause = (
                f"it is past step 0, and did not start with {skill.id!r}. Leave its step out to add it now"
            )
            raise self._contradiction(place, cause)
        else:
            self._require_open(step, place)
            self.candidates[step].append(skill)
        self._levels[skill.id] = skill.level, step or 0

    def _key(self, records: EpisodeRecords) -> Key:
        first = records.episode or records.results[0]
        return first.id, self._step_of(first) if records.episode and records.episode.group else None

    def _add_records(self, records: EpisodeRecords, state: EpisodeState | None) -> None:
        episode, results, repeats = records
        first = episode or results[0]
        step = self._step_of(first)
        for line in filter(None, (episode, *results)):
            if self._settings.half_life_hours and line.time is None:
                raise line.place.error("timestamp is missing, and half_life_hours needs it.")
        grouped = bool(episode and episode.group)
        earliest = (0, 0.0, 0, 0)
        if episode:
            self._check_skills(episode, step)
            assignments = self._assignments(episode)
            self.chances.add_unread(assignments, episode.draws, episode.place)
            self._group_sizes[step, episode.group or (family_key(episode.family or ""), episode.policy)] += 1
            if state:
                self._require_same(episode, assignments, state)
            else:
                # An episode of the last moments of a period may be logged after the next has begun.
                is_late = self._log.is_timed and not grouped and step == self._recorded.last_step - 1
                earliest = self._order(episode, step + bool(is_late))
                self._add(earliest, episode)
                self.episodes += 1
                parts = [f"in step {step}"] + [f"of the family {episode.family!r}"] * bool(episode.family)
                self.chances.add(assignments, *parts, place=episode.place)
        elif state is None:
            raise no_episode(results[0])
        for result in results:
            if state and not self._is_news(result, state):
                repeats += episode is None
            elif not grouped:
                # An outcome may come for any earlier step, and counts when it does.
                order = self._order(result, max(self._step_of(result), self._recorded.last_step))
                self._add(earliest := max(order, earliest), result)
        self.repeats += repeats

    def _step_of(self, line: LoggedEpisode | Result) -> int:
        assert line.step is not None
        return line.step + self._offset

    def _order(self, line: LoggedEpisode | Result, step: int) -> tuple[int, float, int, int]:
        return step, (line.time or 0) if self._log.is_timed else 0, line.place.rank, line.place.line

    def _add(self, order: tuple[int, float, int, int], line: LoggedEpisode | Result) -> None:
        self._require_open(order[0], line.place)
        self._additions.add(order, (order[0], line))

    def _require_open(self, step: int, place: Place) -> None:
        if step < max(self._recorded.last_step, 1):
            cause = f"it closed step {step} without this record" if step > 0 else "its first step is later"
            raise self._contradiction(place, cause)
        self.first_places[step] = min(place, self.first_places.get(step, place))

    def _check_skills(self, episode: LoggedEpisode, step: int) -> None:
        for skill, draw in episode.draws.items():
            level, declared = self._levels.get(skill, (None, 0))
            if level is None or declared > step:
                hint = suggestion(skill, self._levels.keys() - {skill}) or _HOW_TO_DECLARE
                raise episode.place.error(
                    f"the skill {skill!r} is not declared at or before this step.{hint}"
                )
            if declared == step:
                self.used_at_once.add(skill)
            if draw.injected and is_free_of(episode.reserved, level):
                raise episode.place.error(
                    f"it is reserved free of {level}-level skills, yet injects {skill!r}."
                )

    def _require_same(
        self, episode: LoggedEpisode, assignments: tuple[ev.SkillAssigned, ...], state: EpisodeState
    ) -> None:
        begun = state.begun
        differences = {name: getattr(episode, name) != getattr(begun, name) for name in _IDENTITY} | {
            "family": family_key(episode.family or "") != family_key(begun.family or ""),
            "step": not self._log.is_timed and state.step != episode.step,
            "timestamp": begun.time not in (None, episode.time),
            "skill, injection or chance": assignments != state.assignments,
        }
        if other := next((name for name, differs in differences.items() if differs), None):
            raise self._contradiction(
                episode.place, f"its episode {episode.id!r} has another {other}", episode
            )
        self._known[state.step, None] += 1
        if not episode.is_named:
            self._known[state.step, _stem(episode.id)] += 1

    def _is_news(self, result: Result, state: EpisodeState) -> bool:
        require_not_before(state.begun.time, result)
        if (
            self._recorded.predates_scores
            and state.is_finished
            and state.report
            and state.report.score is None
        ):
            result = result._replace(score=None) if result.success is not None else result
        try:
            return bool(handle(state, _report(result, state.step if state.begun.group else None), str))
        except LedgerError:
            cause = f"its episode {result.id!r} has another outcome"
            raise self._contradiction(result.place, cause, result) from None

    def _require_nothing_left_out(self) -> None:
        """A log may begin and end anywhere, but it may not leave episodes out and go on.

        Episodes with no id are known by their place, so a log must not begin among them either.
        """
        places = {} if self._log.is_timed else self._log.first_places
        first, last = min(places, default=0), max(places, default=0)
        for step in range(first, min(last, self._recorded.last_step + 1)):
            names = self._recorded.episodes_of(step)
            counts = Counter(map(_stem, names)) if step == first else Counter({None: len(names)})
            if any(
                (step > first or self._known[step, stem]) and self._known[step, stem] < count
                for stem, count in counts.items()
            ):
                place = places[min(each for each in places if each > step)]
                raise self._contradiction(place, f"it has episodes of step {step} that the log skips")

    def _require_no_leaps(self) -> None:
        previous, empty = self._recorded.last_step, 0
        hint = "Is a timestamp wrong, or --step-hours?" if self._log.is_timed else "Is it a timestamp?"
        for step, place in sorted(self.first_places.items()):
            if step - previous > MAX_STEP_JUMP:
                raise place.error(
                    f"the step jumps from {previous} to {step}, by over {MAX_STEP_JUMP:,}. {hint}"
                )
            if (empty := empty + max(step - previous - 1, 0)) > MAX_EMPTY_STEPS:
                raise place.error(f"over {MAX_EMPTY_STEPS:,} steps have no record. {hint}")
            previous = step

    def _contradiction(
        self, place: Place, cause: str, line: LoggedEpisode | Result | None = None
    ) -> LedgerError:
        hints = ["Nothing was added."]
        if line and re.search(r"[#.]\d+\Z", line.id):
            hints.append(
                "Episodes with no id are known by their place, so give all files of a step together."
            )
        renamed = self._log.keys.renamed.keys() - {"policy_version"}
        if self._recorded.predates_scores and renamed:
            options = " ".join(f"--ignore {key}" for key in sorted(renamed))
            hints.append(f"An earlier release began this run. To read the log as it did, give {options}.")
        return place.error(
            f"this contradicts the ledger at {self._recorded.label}: {cause}. {' '.join(hints)}"
        )

    def _assignments(self, episode: LoggedEpisode) -> tuple[ev.SkillAssigned, ...]:
        def chance(skill: str, given: float | None) -> float:
            if is_free_of(episode.reserved, self._levels[skill][0]):
                return 0.0
            return self._settings.injection_probability if given is None else given

        return tuple(
            ev.SkillAssigned(
                episode=episode.id,
                skill=skill,
                injected=draw.injected,
                probability=chance(skill, draw.probability),
                draw="outside",
            )
            for skill, draw in sorted(episode.draws.items())
        )

    def _commands(self, line: LoggedEpisode | Result, step: int) -> Iterator[Command]:
        if isinstance(line, Result):
            yield _report(line, None)
            return
        of_group = step if line.group else None
        identity = {name: getattr(line, name) for name in _IDENTITY}
        yield Begin(id=line.id, step=of_group, time=None if line.group else line.time, **identity)
        yield Assign(id=line.id, step=of_group, assignments=self._assignments(line))
        if line.group and line.result:
            yield _report(line.result, step)


def _report(result: Result, step: int | None) -> Report:
    if not result.is_judged:
        return Report(id=result.id, step=step, outcome="abandoned")
    # The parser has checked these, and a metric's name is slow to check.
    outcome = Outcome.model_construct(success=result.success, score=result.score, metrics=result.metrics)
    return Report(id=result.id, step=step, outcome=outcome)


def _stem(name: str) -> str:
    return name.rstrip("0123456789")
