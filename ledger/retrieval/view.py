"""The library frozen for one step's sampling. It pickles, and needs neither the writer nor a model."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import starmap
from typing import NamedTuple

from ledger.core.episodes import Episode
from ledger.core.events import SkillAssigned
from ledger.core.families import family_key
from ledger.core.skills import LEVELS, Applies, Fits, Level, SkillText, is_free_of
from ledger.errors import LedgerError, suggestion
from ledger.retrieval.embedding import Vectors
from ledger.retrieval.in_play import SkillsInPlay
from ledger.retrieval.index import Index, Key
from ledger.rules.assignment import assign_one_of_two
from ledger.rules.types import Assignment, Match, Pool, Posterior, Selected, Standing, Tier, Unit
from ledger.state.discounting import Discounted
from ledger.state.library import Library, Skill

SMALL_LIBRARY = 20
"""With no embedder, a query is given all of up to this many skills."""
_STEADY_TIERS = ("any", "new", "doubtful")
"""Only an event takes a skill out of these. In any other, it is appraised again at each step."""

Scope = tuple[Level, str | None]
"""A level, and the `family_key` of the family that its skills are confined to, if any."""
_GENERAL: Scope = ("task", None)


class _Member(NamedTuple):
    """A skill that may be used, as of its last change. An edit on trial has no `tier`."""

    number: int
    scope: Scope
    applies: Applies
    is_searched: bool
    standing: Standing
    statistics: Discounted
    tier: Tier | None = None


class LibraryView:
    """Given the `previous` view of the same library, it looks only at the skills that have changed since."""

    def __init__(
        self, library: Library, in_play: SkillsInPlay, previous: "LibraryView | None" = None
    ) -> None:
        assert library.run is not None
        self.step, self.seed, self.rules = library.step + 1, library.run.seed, library.rules
        self.size = len(library.members)
        """Skills that are held back count too."""
        self._source: object = in_play.token
        self._change_count: int = library.change_count
        self._discounts = len(library.discounts.factors)
        self._pools = {
            level: Pool(library.pool_exposure[level], library.pool_sizes[level], self.step)
            for level in LEVELS
        }
        self._edits = {old: edit for old, edit in library.edits_on_trial.items() if library.may_use(edit)}
        self._settings = self.rules.settings
        if library.run.embedder is None:
            self._settings = self._settings.model_copy(update={"min_similarity": -1.0})
        self._figures: dict[str, tuple[Posterior, int]] = {}

        old = previous if previous and previous._source is in_play.token else None
        self.texts: dict[str, SkillText] = old.texts.copy() if old else {}
        self._members: dict[str, _Member] = old._members.copy() if old else {}
        self._ids: dict[str, str] = old._ids.copy() if old else {}
        """What each id and each name that was ever proposed stands for."""
        self._indexes: dict[Scope, dict[Tier, Index]] = old._indexes.copy() if old else {}
        self._unsearched: dict[Scope, list[str]] = old._unsearched.copy() if old else {}
        self._unsteady: set[str] = set()
        changed = [*library.changed_since(old._change_count if old else 0)]
        self._name(library, changed)
        self._follow(library, in_play, {*changed, *(old._unsteady if old else ())})

    def _name(self, library: Library, changed: Sequence[str]) -> None:
        """A name means the newest member that has it, unless it is the id of another."""
        for name in changed:
            self._ids.setdefault(name, name)
        for skill in filter(None, map(library.members.get, reversed(changed))):
            held = library.members.get(self._ids.get(skill.name or "", ""))
            if skill.name and (held is None or (held.id != skill.name and held.number < skill.number)):
                self._ids[skill.name] = skill.id
            self._ids[skill.id] = skill.id

    def _follow(self, library: Library, in_play: SkillsInPlay, names: Iterable[str]) -> None:
        added: defaultdict[tuple[Scope, Tier], list[Key]] = defaultdict(list)
        removed: defaultdict[tuple[Scope, Tier], list[int]] = defaultdict(list)
        unsearched: defaultdict[Scope, set[str]] = defaultdict(set)
        for skill in sorted(filter(None, map(library.admitted, names)), key=lambda each: each.number):
            was, now = self._members.get(skill.id), self._enter(library, in_play, skill)
            if (was and was.tier) == (now and now.tier) or skill.applies == "chosen":
                continue
            if was and was.tier and was.is_searched:
                removed[was.scope, was.tier].append(skill.number)
            if now and now.tier and now.is_searched and (key := in_play[skill.id].key) is not None:
                added[now.scope, now.tier].append(Key(skill.number, skill.id, key))
            if (member := now or was) and not member.is_searched:
                unsearched[member.scope].add(skill.id)
        for scope, tier in added.keys() | removed.keys():
            indexes = self._indexes.get(scope, {})
            index = indexes.get(tier, Index({})).changed(added[scope, tier], removed[scope, tier])
            self._indexes[scope] = {
                each: kept for each, kept in sorted((indexes | {tier: index}).items()) if kept
            }
        for scope, moved in unsearched.items():
            offered = filter(self._is_offered, moved.union(self._unsearched.get(scope, ())))
            self._unsearched[scope] = sorted(offered, key=lambda name: self._members[name].number)

    def _enter(self, library: Library, in_play: SkillsInPlay, skill: Skill) -> _Member | None:
        """Take in a skill as it now stands, or drop it if it may not be used."""
        assert library.run is not None
        cached = in_play[skill.id] if library.may_use(skill.id) else None
        is_searched = library.run.embedder is not None and not self._is_always_selected(skill.applies)
        if cached is None or cached.text is None:
            self.texts.pop(skill.id, None)
            self._members.pop(skill.id, None)
            return None
        standing = library.standing(skill, self.rules)
        posterior = self.rules.appraise(standing, self._settings)
        tier, scope = None if skill.against else posterior.tier, _scope(skill.level, skill.family)
        member = _Member(skill.number, scope, skill.applies, is_searched, standing, skill.discounted, tier)
        self.texts[skill.id], self._members[skill.id] = cached.text, member
        self._figures[skill.id] = posterior, standing.statistics.exposure
        if tier not in _STEADY_TIERS:
            self._unsteady.add(skill.id)
        return member

    def offers(self, level: Level, family: str | None) -> bool:
        """Whether any skill could be selected for an episode of this family."""
        return self.searches(level, family) or any(map(self._unsearched.get, _scopes(level, family)))

    def searches(self, level: Level, family: str | None) -> bool:
        """Whether selecting needs the query's vector."""
        return any(map(self._indexes.get, _scopes(level, family)))

    def select(
        self, level: Level, family: str | None, queries: Vectors, *, for_use: bool = False
    ) -> list[list[Selected]]:
        """Eq. 1 and 2 for each query, after the skills that apply whatever the query is."""
        settings, select = self._settings, self.rules.select_for_use if for_use else self.rules.select
        scopes, pool = _scopes(level, family), self._pools[level]
        certain, competing = self._regardless_of_query(scopes)
        always = [selected for match in certain for selected in select([match], pool, settings)]
        matches = [competing.copy() for _ in queries]
        for scope in scopes:
            depth = min(self.rules.depth(scope == _GENERAL, settings), len(self.texts))
            for index in self._indexes.get(scope, {}).values():
                for found, hits in zip(matches, index.search(queries, depth), strict=True):
                    found += starmap(self._match, hits)
        return [always + select(found, pool, settings) for found in matches]

    def _regardless_of_query(self, scopes: Sequence[Scope]) -> tuple[list[Match], list[Match]]:
        """The skills that each have a place of their own, and those that compete for one with no embedder."""
        names = [name for scope in scopes for name in self._unsearched.get(scope, ())]
        competing = {name for name in names if not self._is_always_selected(self._members[name].applies)}
        if len(competing) <= SMALL_LIBRARY:
            return [self._match(name, 1.0) for name in names], []
        _warn_of_no_embedder()
        return (
            [self._match(name, 1.0) for name in names if name not in competing],
            [self._match(name, 1.0) for name in names if name in competing],
        )

    def _is_always_selected(self, applies: Applies) -> bool:
        """Under other rules, such a skill competes for a place, and always passes the threshold."""
        return applies == "always" and self.rules.selects_all_that_always_apply

    def _is_offered(self, name: str) -> bool:
        return name in self._members and self._members[name].tier is not None

    def _match(self, name: str, cosine: float) -> Match:
        member = self._members[name]
        posterior, exposure = self._figures.get(name) or self._appraise(name)
        if member.applies == "always":
            cosine = max(cosine, self._settings.min_similarity or 0.0)
        return Match(name, cosine, posterior, exposure, member.scope == _GENERAL)

    def _appraise(self, name: str) -> tuple[Posterior, int]:
        """A skill that has not changed is discounted only when a query finds it."""
        member, step = self._members[name], self.step - 1
        statistics, then = member.statistics.read(self._discounts), member.standing
        estimate = self.rules.scoring.estimate(statistics, then.level)
        now = then._replace(
            age=then.age + step - then.step, statistics=statistics, estimate=estimate, step=step
        )
        self._figures[name] = self.rules.appraise(now, self._settings), statistics.exposure
        return self._figures[name]

    def fitting(
        self, episode: Episode, level: Level, selection: Sequence[Selected], fits: Fits
    ) -> list[Selected]:
        """Those that there is room for if every one is injected, so that no draw decides what is selected."""
        ahead = episode.task_skills or () if level == "step" else ()
        kept, texts = [], [self.texts[name] for name in ahead if name in self.texts]
        for each in selection:
            versions = [self.texts[name] for name in (each.skill, self._edits.get(each.skill)) if name]
            if fits([*texts, *versions]):
                kept.append(each)
                texts += versions
        return kept

    def advise(self, episode: Episode, level: Level, selection: Sequence[Selected]) -> list[SkillText]:
        """Assign the selected skills that the episode has not met, and return the injected."""
        return [
            text
            for each in selection
            for text in self._given(episode, level, each, ranked=self._members[each.skill].is_searched)
        ]

    def on_offer(self, choice: Sequence[str]) -> list[str]:
        """The ids of an agent's choice, without those that have left or are held back."""
        for skill in choice:
            if skill not in self._ids:
                raise LedgerError(f"There is no skill {skill!r}.{suggestion(str(skill), self.texts)}")
        olds = {edit: old for old, edit in self._edits.items()}
        meant = (olds.get(self._ids[skill], self._ids[skill]) for skill in choice)
        return [*filter(self._is_offered, dict.fromkeys(meant))]

    def advise_on(self, episode: Episode, chosen: Sequence[str]) -> list[SkillText]:
        """Like `advise`, for skills that are on offer and that no retrieval ranked."""
        given: list[SkillText] = []
        for skill in chosen:
            level, match = self._members[skill].scope[0], self._match(skill, 1.0)
            is_left_out = episode.evaluation and match.posterior.tier == "benched"
            if not is_left_out and (selected := self.rules.allocate(match, self._pools[level])):
                given += self._given(episode, level, selected, ranked=False)
        return given

    def assigned(self, episode: Episode, selection: Sequence[Selected]) -> tuple[str, ...]:
        """The ids of the skills that `advise` assigned for this selection, edits on trial included."""
        names = (name for each in selection for name in (each.skill, self._edits.get(each.skill, "")))
        return tuple(filter(episode.assignments.__contains__, names))

    def _given(self, episode: Episode, level: Level, selected: Selected, *, ranked: bool) -> list[SkillText]:
        """The skill's text, that of its edit on trial, or none."""
        edit, met = self._edits.get(selected.skill), episode.assignments
        if selected.skill not in met:
            for skill, (injected, probability, draw) in self._draws(episode, level, selected, edit):
                met[skill] = SkillAssigned(
                    episode=episode.id,
                    skill=skill,
                    injected=injected,
                    probability=probability,
                    draw=draw,
                    turn=episode.turn,
                    similarity=round(selected.similarity, 4) if ranked else None,
                    score=round(selected.score, 4) if ranked else None,
                )
        if edit and edit in met and met[edit].injected:
            return [self.texts[edit]]
        return [self.texts[selected.skill]] if met[selected.skill].injected else []

    def _draws(
        self, episode: Episode, level: Level, selected: Selected, edit: str | None
    ) -> Iterable[tuple[str, Assignment]]:
        if episode.evaluation:
            is_assisted = episode.evaluation == "assisted"
            return [(selected.skill, Assignment(is_assisted, float(is_assisted), "fixed"))]
        unit = Unit(self.seed, self.step, episode.id, episode.reserved, episode.is_ungrouped)
        if edit and not is_free_of(episode.reserved, level):
            return zip((selected.skill, edit), assign_one_of_two(unit, edit), strict=True)
        return [(selected.skill, self.rules.assign(unit, selected, level, self.rules.settings))]


def _scope(level: Level, family: str | None) -> Scope:
    return level, family and family_key(family)


def _scopes(level: Level, family: str | None) -> list[Scope]:
    """Those that an episode of this family is served from."""
    return [*dict.fromkeys([_scope(level, family), (level, None)])]


@cache
def _warn_of_no_embedder() -> None:
    logging.getLogger("ledger").warning(
        "More than %d skills could apply to one query, and the run has no embedder, so a few are selected "
        "by their evidence alone, whatever the task. Open the run with an embedder, or give skills families.",
        SMALL_LIBRARY,
    )
