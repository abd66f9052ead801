"""From a ledger's commits to the rows of the cache's tables."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, get_args

from ledger import events as ev
from ledger.errors import Damaged
from ledger.history import History
from ledger.library import Library, Skill
from ledger.rules.scoring import comparisons, contrast
from ledger.rules.types import Rules
from ledger.storage.records import Entry
from replay.sql.engine import Row
from replay.sql.statuses import Statuses

Tables = dict[str, list[Row]]
_ByKind = defaultdict[str, list[Any]]

_BATCH_EVENTS = 100_000


def batches(history: History, after: int) -> Iterator[Tables]:
    """The rows of the commits after a position, those that were set aside included."""
    projection, start = _Projection(history, after), after
    for link in history.store.links():
        if link.position <= after:
            continue
        try:
            projection.add(history.recorded(after, link.position), link.time)
        except (KeyError, AssertionError, AttributeError):
            raise Damaged(f"Events {after + 1} to {link.position} do not follow from the earlier.") from None
        after = link.position
        if after - start >= _BATCH_EVENTS or after == history.head.position:
            yield projection.take()
            start = after


def present(history: History) -> Tables:
    """The tables that describe the last closed step, and so are made anew at each refresh."""
    library = history.library()
    run, rules = library.run, library.rules
    assert run is not None
    settings = {
        "rules": run.rules,
        "embedder": run.embedder,
        "training_split": run.config.get("environment.split"),
        "last_step": library.step,
        "head": history.head.hash,
        **run.settings.model_dump(),
    }
    standings: list[Row] = [
        {
            "status": library.status(skill, rules),
            "admitted": skill.admitted,
            "exited": skill.exited,
            **_figures(skill, rules),
        }
        for skill in (*library.members.values(), *library.departed.values())
    ]
    return {"settings": [settings], "standings": standings}


def _figures(skill: Skill, rules: Rules) -> Row:
    estimate = rules.scoring.estimate(skill.statistics, skill.level)
    return {
        "skill": skill.id,
        "evidence": skill.statistics.evidence,
        "exposure": skill.statistics.exposure,
        "recent_comparisons": estimate.comparisons,
        "utility": estimate.utility,
        "utility_se": estimate.utility_se,
        "mastery": estimate.mastery,
        "mastery_se": estimate.mastery_se,
    }


class _Projection:
    def __init__(self, history: History, after: int) -> None:
        self._store = history.store
        self._tables: Tables = defaultdict(list)
        self._attempt = 1 + sum(position <= after for position in history.set_aside)
        self._statuses = Statuses(History(self._store, after).library() if after else Library())

    def add(self, entries: Iterable[Entry], time: str) -> None:
        commit: _ByKind = defaultdict(list)
        others = []
        for entry in entries:
            commit[entry.event.kind].append(entry)
            if entry.event.kind != ev.SkillAssigned.kind:
                others.append(entry)
        self._add_assignments(commit)
        for entry in others:
            self._add_event(entry, commit, time)

    def take(self) -> Tables:
        self._add_transitions()
        tables, self._tables = self._tables, defaultdict(list)
        return tables

    def _add_assignments(self, commit: _ByKind) -> None:
        episodes = {event.episode: event for _, _, event in commit[ev.EpisodeFinished.kind]}
        # An outside agent may use a skill in the very step that proposes it.
        proposed = {event.skill: event.level for _, _, event in commit[ev.SkillProposed.kind]}
        library = self._statuses.library
        self._tables["assignments"] += (
            {
                **vars(event),
                "position": position,
                "step": step,
                "attempt": self._attempt,
                "group_id": episodes[event.episode].group,
                "success": episodes[event.episode].success,
                "level": library.level_of(event.skill) or proposed.get(event.skill),
                "counted": event.skill in library.members,
            }
            for position, step, event in commit[ev.SkillAssigned.kind]
        )

    def _add_event(self, entry: Entry, commit: _ByKind, time: str) -> None:
        position, step, event = entry

        def add(table: str, row: Row) -> None:
            self._tables[table].append({**row, "position": position, "step": step, "attempt": self._attempt})

        self._statuses.follow(entry)
        match event:
            case ev.StatisticsUpdated():
                skill, status = self._statuses.library.members[event.skill], self._statuses.of[event.skill]
                figures = _figures(skill, self._statuses.rules)
                add("statistics", {**figures, "level": skill.level, "status": status})
                for arms in comparisons(event.arms):
                    difference, weight = contrast(arms)
                    named = {"skill": skill.id, "group_id": arms.group}
                    add(
                        "comparisons", {**named, **arms._asdict(), "difference": difference, "weight": weight}
                    )
            case ev.EpisodeFinished():
                add("episodes", {**vars(event), "group_id": event.group})
            case ev.EpisodeEvaluated():
                add("evaluations", vars(event))
            case ev.SkillProposed(source=source):
                add("proposals", {**vars(event), "author": source.author, "source_episodes": source.episodes})
            case ev.StepClosed():
                pools = {f"{level}_pool": size for level, size in event.pools.items()}
                add("steps", {**vars(event), **pools, **_outcomes(commit), "closed_at": time})
            case ev.StepsSetAside():
                self._add_transitions()
                self._attempt += 1
                self._statuses = Statuses(History(self._store, position).library())
        add("events", {"kind": event.kind, "data": event})

    def _add_transitions(self) -> None:
        self._statuses.catch_up()
        self._tables["transitions"] += ({**row, "attempt": self._attempt} for row in self._statuses.changes)
        self._statuses.changes.clear()


def _outcomes(commit: _ByKind) -> dict[str, int]:
    fates = Counter(event.fate for _, _, event in commit[ev.SkillExited.kind])
    return {"rejected": len(commit[ev.SkillRejected.kind])} | {
        fate: fates[fate] for fate in get_args(ev.Fate)
    }
