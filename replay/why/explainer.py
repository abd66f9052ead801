"""A skill's verdict, and why it stayed, left or was rejected, as data."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

from ledger.common.text import ERASED
from ledger.core import events as ev
from ledger.core.folders import unpacked
from ledger.errors import Damaged, LedgerError
from ledger.rules.types import Standing
from ledger.state.admission import Pools
from ledger.state.history import History, contents
from ledger.state.library import Skill, is_spared
from ledger.state.names import exact
from ledger.state.verdicts import derived_changes, is_derived, judged_library
from ledger.storage.records import Entry
from replay.state.skills import SkillState, changes_on_trial, rejected_states, skill_states
from replay.state.verdicts import verdict_state
from replay.state.waiting import waiting
from replay.why import life as lives
from replay.why.acts import ActIndex
from replay.why.fading import Fading
from replay.why.forecast import forecast
from replay.why.life import DatedArms
from replay.why.pairs import PairFinder
from replay.why.results import (
    AdmissionRuling,
    LaterRuling,
    NearestSkill,
    OnBench,
    OtherSkill,
    Outlook,
    PolicyStretch,
    Provenance,
    Ruling,
    SourceEpisode,
    UnmetExit,
    VerdictChange,
    Why,
)

WEIGHTIEST = 5
_Admission = ev.SkillAdmitted | ev.SkillRejected
_LaterDecision = ev.SkillBenched | ev.SkillReinstated | ev.ExitAdvised


class Explainer:
    """Explains skills as they stood after one step. `weightiest` bounds the comparisons given."""

    def __init__(
        self, history: History, step: int | None = None, weightiest: int | None = WEIGHTIEST
    ) -> None:
        self._history, self._weightiest = history, weightiest
        self.library = library = judged_library(history, step)
        self._rules = library.rules
        members = library.members.values()
        self._pools = Pools(library, self._rules)
        self._acts, self._waiting = ActIndex(history, library), waiting(history, library)
        closings = [closed for _, closed in history.all_of(ev.StepClosed)]
        self._graded = any(closed.total_score is not None for closed in closings)
        self._derived = is_derived(history, library.step)
        self._fading = Fading(0, (closed.discount for closed in closings))
        self._revisions = defaultdict(list)
        for skill in (*library.departed.values(), *members):
            if parent := self._parent(skill):
                self._revisions[parent.id].append(skill)
        self._known: dict[str, SkillState] = {}
        self._pairs = PairFinder(history)
        self._episodes_of = lru_cache(maxsize=256)(self._read_episodes)

    def explain(self, skill: str) -> Why:
        """`skill` is an id."""
        history, library, rules = self._history, self.library, self._rules
        life = self._life(skill)
        events = [entry.event for entry in life]
        match events:
            case [ev.SkillProposed() as proposal, ev.SkillAdmitted() | ev.SkillRejected() as admission, *_]:
                assert library.run is not None
            case _:
                raise Damaged(f"The record of {skill!r} lacks its proposal or its admission.")
        admitted = library.admitted(skill)
        [state] = self._states([admitted]) if admitted else rejected_states(history, library, [proposal])
        exits = (Ruling(it.step, it.rule, it.conditions) for it in events if isinstance(it, ev.SkillExited))
        why = Why(
            **vars(state),
            step=library.step,
            rules=library.run.rules,
            method=rules.description,
            guarantee=rules.guarantee,
            measures=rules.measures,
            tries_corrections=rules.admission.tries_corrections,
            settings=library.run.settings,
            exits_loaded=not rules.lacks("exits", "evictions"),
            trial=rules.stationary,
            change=changes_on_trial(library).get(skill),
            graded=self._graded,
            derived=self._derived,
            files=self._files(proposal),
            waiting=self._waiting,
            origin=self._origin(life[0], proposal),
            admission=self._admission(admission),
            ancestors=self._states(reversed(list(self._ancestors(proposal.replaces)))),
            descendants=self._states(sorted(self._descendants(skill), key=lambda each: each.number)),
            turns=[_later_ruling(event) for event in events if isinstance(event, _LaterDecision)],
            acts=self._acts.on(proposal),
            exit=next(exits, None),
        )
        return self._with_evidence(why, admitted, life) if admitted else why

    def most_telling(self) -> Why | None:
        """With `others`, which names a skill of each other fate."""
        if not self.examples:
            return None
        library, (first, *rest) = self.library, self.examples
        statuses = {
            name: library.status(skill, self._rules) for name in rest if (skill := library.admitted(name))
        }
        others = [OtherSkill(exact(library, name), statuses.get(name, "rejected")) for name in rest]
        return replace(self.explain(first), others=others)

    def by_policy(self, skill: str) -> list[PolicyStretch]:
        """Apart from `explain`, as it reads every episode of the run."""
        level = self.library.level_of(skill)
        assert level is not None
        if not self._rules.scoring.has_errors:
            raise LedgerError("--by-policy needs rules that compare episodes with and without a skill.")
        compared = lives.compared_in(self._life(skill))
        return lives.by_policy(compared, lives.policies_of(self._history), level, self._rules)

    @cached_property
    def examples(self) -> list[str]:
        """A skill of each fate, the most telling first: one that helped and then retired, if any."""
        library = self.library

        def has_helped(skill: Skill) -> bool:
            return any(each and each.finding == "helps" for each in (skill.verdict, skill.lapsed))

        def sureness(skill: Skill) -> tuple[bool, float, int]:
            return has_helped(skill), skill.verdict.interval[0], skill.statistics.evidence

        def departed(fate: ev.Fate) -> Iterator[Skill]:
            return (skill for skill in library.departed.values() if skill.fate == fate)

        kept, retired = (
            max(each, key=sureness, default=None) for each in (library.members.values(), departed("retired"))
        )
        removed, evicted = (
            max(departed(fate), key=lambda skill: skill.statistics.evidence, default=None)
            for fate in ("removed", "evicted")
        )
        helped = [skill for skill in (retired, kept) if skill and has_helped(skill)]
        chosen = [skill.id for skill in (*helped, removed, kept, retired, evicted) if skill]
        return [*dict.fromkeys(chosen), *list(library.rejected)[-1:]]

    def _life(self, skill: str) -> list[Entry]:
        found = self._history.entries(topic=ev.skill_topic(skill))
        return [entry for entry in found if entry.step <= self.library.step]

    def _with_evidence(self, why: Why, skill: Skill, life: Sequence[Entry]) -> Why:
        library, rules = self.library, self._rules
        compared, changes = lives.compared_in(life), self._verdict_changes(skill, life)
        verdicts = (verdict_state(skill.verdict), why.lapsed, *(change.ended for change in reversed(changes)))
        weighed = lives.weighed(self._faded(skill, compared), rules)
        steps = (each.step for each in weighed if each.skill == skill.id)
        why = replace(
            why,
            helps=why.is_in_use and why.verdict == "helps" and not why.against,
            best=next((it for it in verdicts if it and it.verdict == "helps" and not it.against), None),
            verdicts=changes,
            outlook=Outlook(why.episodes_needed) if why.episodes_needed else None,
            stretches=lives.stretches(compared, skill.level, rules) if rules.scoring.has_errors else [],
            comparisons=weighed[: self._weightiest],
            pair=self._pairs.of(skill.id, steps, why.effect or why.utility or 0),
        )
        if skill.fate:
            return why
        standing = library.standing(skill, rules)
        why = replace(why, exits_not_met=self._exits_not_met(skill, standing))
        if rules.bench and skill.benched:
            why = replace(why, bench=OnBench(tuple(rules.bench.relief(standing, rules.settings))))
        # The exits that come with a guarantee read more than comparisons.
        if (
            rules.exits
            and not (rules.guarantee or rules.own)
            and why.is_in_use
            and not (why.helps or why.advised)
        ):
            load = self._pools.load(skill.level)
            why = replace(why, forecast=forecast(standing, compared, load, rules, self._fading))
        return why

    def _verdict_changes(self, skill: Skill, life: Sequence[Entry]) -> list[VerdictChange]:
        events = (*self._derived_changes[skill.id], *(entry.event for entry in life))
        return [
            VerdictChange(
                **vars(verdict_state(each.verdict)),
                step=each.step,
                ended=verdict_state(each.ended) if each.ended else None,
                lapse=each.lapse,
            )
            for each in events
            if isinstance(each, ev.VerdictChanged) and each.step <= self.library.step
        ]

    @cached_property
    def _derived_changes(self) -> defaultdict[str, list[ev.VerdictChanged]]:
        by_skill = defaultdict(list)
        for change in derived_changes(self._history):
            by_skill[change.skill].append(change)
        return by_skill

    def _faded(self, skill: Skill, compared: list[DatedArms]) -> list[tuple[str, float, DatedArms]]:
        """With those of the skills whose evidence it took over, which did not fade while they were away."""
        found, left, until = [], 1.0, self.library.step
        while True:
            until = until if skill.exited is None else min(skill.exited, until)
            found += [(skill.id, left * self._fading.left(each.step, until), each) for each in compared]
            earlier = self.library.admitted(skill.restores or "")
            if earlier is None or earlier.number >= skill.number:
                return found
            left, until = left * self._fading.left(skill.admitted, until), skill.admitted
            skill, compared = earlier, lives.compared_in(self._life(earlier.id))

    def _exits_not_met(self, skill: Skill, standing: Standing) -> list[UnmetExit]:
        """Each exit's conditions as they now stand, from the same functions that decide them."""
        rules, load = self._rules, self._pools.load(skill.level)
        result = []
        for exit_ in (*rules.exits, *(() if is_spared(skill.supplied, rules) else rules.evictions)):
            applies = skill.level in exit_.levels
            conditions = tuple(exit_.conditions(standing, load, rules.settings) if applies else ())
            result.append(UnmetExit(exit_.fate, exit_.rule, applies, conditions))
        return result

    def _files(self, proposal: ev.SkillProposed) -> list[str]:
        archives = contents(self._history.store, [proposal.files]).values()
        return [file.path for archive in archives for file in unpacked(archive)]

    def _origin(self, entry: Entry, proposal: ev.SkillProposed) -> Provenance:
        source = proposal.source
        finished = self._episodes_of(entry.step) if source.episodes else {}
        read = [each for name in source.episodes if (each := finished.get(name) or self._ungrouped(name))]
        texts = self._texts([source.shown, source.reply, proposal.note, *(episode.task for episode in read)])
        return Provenance(
            step=entry.step,
            author=source.author,
            imported=self._acts.import_of(entry),
            episodes=[
                SourceEpisode(it.episode, it.success, it.effective_score, it.task_id, texts[it.task])
                for it in read
            ],
            error_turn=source.error_turn,
            shown=texts[source.shown],
            reply=texts[source.reply],
            note=json.loads(note) if (note := texts[proposal.note]) and note != ERASED else note,
        )

    def _admission(self, event: _Admission) -> AdmissionRuling:
        nearest = None
        if other := self.library.admitted(event.nearest or ""):
            banned = other.fate == "removed" and other.exited is not None and other.exited <= event.step
            nearest = NearestSkill(other.id, self._states([other])[0].title, banned)
        pending = isinstance(event, ev.SkillAdmitted) and event.pending
        return AdmissionRuling(event.step, event.rule, event.conditions, event.compared_by, nearest, pending)

    def _ancestors(self, name: str | None) -> Iterator[Skill]:
        """The nearest first."""
        skill = self.library.admitted(name or "")
        while skill:
            yield skill
            skill = self._parent(skill)

    def _parent(self, skill: Skill) -> Skill | None:
        parent = self.library.admitted(skill.replaces or "")
        return parent if parent and parent.number < skill.number else None

    def _descendants(self, name: str) -> list[Skill]:
        found = list(self._revisions[name])
        for skill in found:
            found += self._revisions[skill.id]
        return found

    def _states(self, skills: Iterable[Skill]) -> list[SkillState]:
        skills = list(skills)
        if new := [skill for skill in skills if skill.id not in self._known]:
            self._known |= {state.id: state for state in skill_states(self._history, self.library, new)}
        return [self._known[skill.id] for skill in skills]

    def _ungrouped(self, name: str) -> ev.EpisodeFinished | None:
        """It may be read in another step than the one in which it counts."""
        match [entry.event for entry in self._history.entries(topic=ev.episode_topic(name))]:
            case [ev.EpisodeBegun() as begun, *_, ev.OutcomeReported(outcome=bool() | None as won) as report]:
                return ev.EpisodeFinished(
                    episode=name,
                    group=name,
                    success=won,
                    score=report.score,
                    task_id=begun.task_id,
                    task=begun.task,
                )
        return None

    def _read_episodes(self, step: int) -> dict[str, ev.EpisodeFinished]:
        events = self._history.facts_of(step, [ev.EpisodeFinished.kind])
        return {event.episode: event for event in events if isinstance(event, ev.EpisodeFinished)}

    def _texts(self, digests: Sequence[ev.Digest | None]) -> dict[ev.Digest | None, str | None]:
        """An erased text says so, unlike one that never was."""
        found = contents(self._history.store, digests)
        return {each: each and (found[each].decode() if each in found else ERASED) for each in digests}


def _later_ruling(event: _LaterDecision) -> LaterRuling:
    fate = event.fate if isinstance(event, ev.ExitAdvised) else None
    return LaterRuling(event.step, event.rule, event.conditions, event.kind, fate)
