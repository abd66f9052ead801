"""Why a skill was kept, retired, removed, evicted or rejected, as data."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from ledger import events as ev
from ledger.errors import Damaged, LedgerError, suggestion
from ledger.history import History, contents, skill_texts
from ledger.library import Library, Skill
from ledger.rules.scoring import comparisons, contrast
from ledger.storage.records import Entry
from replay.state import Json, skill_state, text_fields

WEIGHTIEST = 5


def why(history: History, skill: str, step: int | None = None) -> Json:
    library = history.library(step)
    life = _life(history, library, skill)
    match life:
        case [
            (_, _, ev.SkillProposed() as proposal),
            (_, _, ev.SkillAdmitted() | ev.SkillRejected() as admission),
            *_,
        ]:
            assert library.run is not None
        case _:
            raise Damaged(f"The record of {skill!r} lacks its proposal or its admission.")
    text = skill_texts(history.store, [proposal.text]).get(proposal.text)
    result: Json = {
        "step": library.step,
        "rules": library.run.rules,
        "settings": library.run.settings.model_dump(),
        "id": skill,
        "level": proposal.level,
        "family": proposal.family,
        "status": "rejected",
        **text_fields(text),
        "origin": _origin(history, life[0].step, proposal),
        "admission": _admission(history, library, admission),
        "exit": next((_decision(e.event) for e in life if isinstance(e.event, ev.SkillExited)), None),
        "exits_not_met": [],
        "comparisons": [],
        "acts": _acts(history, skill, library.step),
    }
    if admitted := library.admitted(skill):
        result |= skill_state(library, library.rules, admitted, text)
        result["comparisons"] = _weightiest(
            life, admitted.exited or library.step, library.run.settings.discount
        )
        if admitted.fate is None:
            result["exits_not_met"] = _exits_not_met(library, admitted)
    return result


def examples(history: History, step: int | None = None) -> list[str]:
    """A skill of each fate: the most surely useful, the best-evidenced exits, the last rejected."""
    library = history.library(step)
    rules = library.rules

    def lower_bound(skill: Skill) -> tuple[bool, float]:
        standing = library.standing(skill, rules)
        error = standing.estimate.utility_se or 0.0
        return not rules.incubating(standing), standing.estimate.utility - rules.settings.confidence * error

    chosen = [max(library.members.values(), key=lower_bound, default=None)]
    for fate in ("removed", "retired", "evicted"):
        left = (skill for skill in library.departed.values() if skill.fate == fate)
        chosen.append(max(left, key=lambda skill: skill.statistics.evidence, default=None))
    return [skill.id for skill in chosen if skill] + list(library.rejected)[-1:]


def _life(history: History, library: Library, skill: str) -> list[Entry]:
    life = list(history.entries(topic=ev.skill_topic(skill))) if skill.isprintable() else []
    if library.level_of(skill):
        return [entry for entry in life if entry.step <= library.step]
    if life:
        raise LedgerError(
            f"The skill {skill!r} was proposed at step {life[0].step}, after step {library.step}."
        )
    hint = suggestion(skill, [*library.members, *library.departed, *library.rejected])
    raise LedgerError(f"There is no skill {skill!r} in {history.store.location}.{hint}")


def _origin(history: History, step: int, proposal: ev.SkillProposed) -> Json:
    source = proposal.source
    finished = history.facts_of(step) if source.episodes else []
    read = {
        e.episode: e for e in finished if isinstance(e, ev.EpisodeFinished) and e.episode in source.episodes
    }
    stored = contents(
        history.store, [source.shown, source.reply, *(episode.task for episode in read.values())]
    )

    def text(digest: ev.Digest | None) -> str | None:
        return stored[digest].decode() if digest and digest in stored else None

    episodes = (read[name] for name in source.episodes if name in read)
    return {
        "step": step,
        "author": source.author,
        "episodes": [
            {"id": each.episode, "success": each.success, "task_id": each.task_id, "task": text(each.task)}
            for each in episodes
        ],
        "error_turn": source.error_turn,
        "shown": text(source.shown),
        "reply": text(source.reply),
    }


def _admission(history: History, library: Library, event: ev.SkillAdmitted | ev.SkillRejected) -> Json:
    nearest = None
    if other := library.admitted(event.nearest or ""):
        text = skill_texts(history.store, [other.text]).get(other.text)
        banned = other.fate == "removed" and other.exited is not None and other.exited <= event.step
        nearest = {"id": other.id, "title": text.title if text else None, "banned": banned}
    return _decision(event) | {"compared_by": event.compared_by, "nearest": nearest}


def _decision(event: ev.SkillAdmitted | ev.SkillRejected | ev.SkillExited) -> Json:
    return {"step": event.step, "rule": event.rule, "conditions": _conditions(event.conditions)}


def _conditions(conditions: Iterable[ev.Condition]) -> list[Json]:
    return [asdict(condition) for condition in conditions]


def _exits_not_met(library: Library, skill: Skill) -> list[Json]:
    """Each exit's conditions as they now stand, from the same functions that decide them."""
    rules = library.rules
    standing = library.standing(skill, rules)
    pool_size = sum(member.level == skill.level for member in library.members.values())
    result = []
    for exit_ in (*rules.exits, *rules.evictions):
        applies = skill.level in exit_.levels
        conditions = exit_.conditions(standing, pool_size, rules.settings) if applies else ()
        result.append(
            {
                "fate": exit_.fate,
                "rule": exit_.rule,
                "applies": applies,
                "conditions": _conditions(conditions),
            }
        )
    return result


def _weightiest(life: Sequence[Entry], until: int, discount: float) -> list[Json]:
    """The comparisons that moved the utility most. Over all of them, the contributions add up to it."""
    found = [
        (step, arms, *contrast(arms))
        for _, step, event in life
        if isinstance(event, ev.StatisticsUpdated)
        for arms in comparisons(event.arms)
    ]
    weights = [weight * discount ** (until - step) for step, _, _, weight in found]
    total = sum(weights) or 1.0
    rows = [
        {"step": step, **arms._asdict(), "difference": difference, "share": weight / total}
        | {"contribution": difference * weight / total}
        for (step, arms, difference, _), weight in zip(found, weights, strict=True)
    ]
    return sorted(rows, key=lambda row: (-abs(row["contribution"]), -row["share"]))[:WEIGHTIEST]


def _acts(history: History, skill: str, until: int) -> list[Json]:
    acts = [
        (step, act) for step, act in history.all_of(ev.OperatorActed) if act.skill == skill and step <= until
    ]
    reasons = {
        digest: raw.decode()
        for digest, raw in contents(history.store, (act.reason for _, act in acts)).items()
    }
    return [
        {"step": step, "act": act.act, "author": act.author, "reason": reasons.get(act.reason)}
        for step, act in acts
    ]
