"""The result of `why`, in words."""

import json
from collections.abc import Iterator

from ledger.common.text import ERASED, wrapped
from ledger.state.admission import GUARD_RULE
from replay.state.skills import ADVICE, SKILL_HEADER, skill_row
from replay.state.verdicts import error_rate_in_words
from replay.why import measured, verdicts
from replay.why.conditions import checklist, glosses
from replay.why.layout import Block, Section, Table, section_as_text
from replay.why.results import ActOnSkill, LaterRuling, Ruling, SourceEpisode, UnmetExit, Why
from replay.why.status import status_in_words

_LONGEST_TEXT = 1_000
_ALLOCATIONS = {
    "benched": "it was benched, to be tried less often",
    "reinstated": "it was reinstated, to be tried as usual",
}
_ACTS = {
    "quarantine": "put it in quarantine",
    "release": "released it from quarantine",
    "approve": "approved it",
    "redact": "erased text of it",
}


def narrate(why: Why) -> str:
    sections = [*results(why), _versions(why), measured.pair(why), *grounds(why)]
    told = (section_as_text(each) for each in sections if each.blocks)
    return "\n\n".join(["\n".join(_heading(why)), *told, *_others(why)])


def results(why: Why) -> list[Section]:
    """What is known of the skill. A section that has no blocks is not shown."""
    return [verdicts.history(why), verdicts.families(why), verdicts.metrics(why)]


def grounds(why: Why) -> list[Section]:
    """How it was measured, where it came from, and what the rules made of it."""
    return [
        *(measured.life(why), measured.policies(why), measured.figures(why)),
        Section("Where it came from", [*_origin(why), *_admission(why)]),
        Section("What happened to it", [*_later_events(why)]),
        _exits(why),
        Section("What is guaranteed", [*_guarantee(why)]),
        measured.comparisons(why),
    ]


def _heading(why: Why) -> Iterator[str]:
    family = f", family {why.family}" if why.family else ""
    name = why.id if why.title == why.id else f"{why.id}: {why.shown_title}"
    yield wrapped(f"{name} ({why.level} level{family})", "")
    if why.principle is not None and why.when_to_apply is not None:
        yield wrapped(f"Principle: {_clipped(why.principle)}", "  | ")
        yield wrapped(f"When: {_clipped(why.when_to_apply)}", "  | ")
    if why.files:
        yield wrapped(f"Files: {_clipped(', '.join(why.files))}", "  | ")
    yield ""
    yield from (wrapped(each, "") for each in (verdicts.verdict_in_words(why), status_in_words(why)) if each)


def _clipped(text: str) -> str:
    more = len(text) - _LONGEST_TEXT
    return f"{text[:_LONGEST_TEXT]}… ({more:,} more characters, which --json gives)" if more > 0 else text


def _origin(why: Why) -> Iterator[str]:
    origin = why.origin
    yield f"Proposed at step {origin.step} by {origin.author}."
    if act := origin.imported:
        yield f"Imported by {act.author}{_reason(act)}"
    for episode in origin.episodes:
        turn = origin.error_turn if not episode.success else None
        error = f" It placed the first error at turn {turn}." if turn else ""
        task = f' of "{episode.task}"' if episode.task else "."
        yield f"It read {_episode(episode)}{task}{error}"
    if origin.note and not why.trial:  # in a trial it only describes the skill's folder
        note = ERASED if origin.note == ERASED else json.dumps(origin.note, ensure_ascii=False)
        yield f"It came with a note, which is no evidence: {_clipped(note)}"


def _episode(episode: SourceEpisode) -> str:
    if episode.success is None:
        return f"the episode {episode.id} (score {episode.score:g})"
    return f"the {'solved' if episode.success else 'failed'} episode {episode.id}"


def _admission(why: Why) -> Iterator[Block]:
    admission = why.admission
    if admission.rule.startswith(GUARD_RULE) or why.trial:
        return
    outcome = "Rejected" if why.status == "rejected" else "Admitted"
    held = ", and held for approval" if admission.pending else ""
    lead = f"{outcome} by the rule {admission.rule}{held}{':' if admission.conditions else '.'}"
    yield checklist(lead, admission.conditions, why.settings)
    if nearest := admission.nearest:
        yield f"The nearest was {nearest.id}: {nearest.title or ERASED}"
    if why.ancestors:
        yield "As a revision, only equal text could count as its duplicate."
    elif admission.compared_by == "text":
        yield "It had no embedding, so only equal text could count as a duplicate."
    elif not nearest:
        yield "There was no skill to compare it with."


def _versions(why: Why) -> Section:
    versions = [*why.ancestors, *([] if why.status == "rejected" else [why]), *why.descendants]
    blocks: list[Block] = [
        *(f"It revises {skill.id}." for skill in why.ancestors[-1:]),
        *(f"{it.id} revises {'it' if it.replaces == why.id else it.replaces}." for it in why.descendants),
    ]
    if blocks:
        if why.restores:
            blocks.append(f"It has the text of {why.restores}, and took over its evidence.")
        blocks.append(Table(SKILL_HEADER, [*map(skill_row, versions)]))
        blocks.append(f"A name means the current version. The first is {versions[0].id}@1, and so on.")
    return Section("Its versions, oldest first. A new text starts with no evidence.", blocks)


def _later_events(why: Why) -> Iterator[Block]:
    """Within a step, the rules act before any operator."""
    turns: list[LaterRuling | ActOnSkill] = [*why.turns, *why.acts]
    for turn in sorted(turns, key=lambda each: each.step):
        if isinstance(turn, ActOnSkill):
            yield f"After step {turn.step}, {turn.author} {_deed(turn)}{_reason(turn)}"
            continue
        what = f"the rule {turn.rule} advised {ADVICE[turn.fate]}" if turn.fate else _ALLOCATIONS[turn.kind]
        yield checklist(f"At step {turn.step}, {what}:", turn.conditions, why.settings)


def _deed(act: ActOnSkill) -> str:
    if not act.lifted_ban:
        return _ACTS[act.act]
    return "lifted its ban" if act.act == "release" else f"{_ACTS[act.act]}, which ended its ban"


def _reason(act: ActOnSkill) -> str:
    return f": {ERASED if act.reason is None else act.reason}"


def _exits(why: Why) -> Section:
    if why.exit:
        met = [checklist("", why.exit.conditions, why.settings)] if why.exit.conditions else []
        return Section(f"The rule that it met: {why.exit.rule}", met)
    blocks = [_unmet(why, each) for each in why.exits_not_met]
    if why.status == "rejected" or why.trial:
        blocks = []
    elif not why.exits_loaded:
        blocks.append(f"The code of {why.rules} is not loaded, so the exits that it sets are not shown.")
    elif not blocks:
        blocks.append(f"Under the {why.rules} rules, no skill leaves.")
    if why.bench:
        blocks.append(checklist("Not reinstated from the bench:", why.bench.relief, why.settings))
    heading = "Where it stands on each exit" if why.settings.advisory else "Why it has not left"
    if why.exits_not_met:
        heading += " (an exit needs all of its conditions)"
    return Section(heading, blocks)


def _unmet(why: Why, exit_: UnmetExit) -> Block:
    lead = f"Not {exit_.fate}, by the rule {exit_.rule}:"
    if not exit_.applies:
        return f"{lead} does not apply at {why.level} level."
    if not why.exposure and exit_.fate != "evicted":  # its figures are only a prior
        return f"{lead} it has no evidence."
    return checklist(lead, exit_.conditions, why.settings)


def _guarantee(why: Why) -> Iterator[str]:
    if why.measures != "skill" or why.status == "rejected":
        return
    rulings: list[Ruling | UnmetExit | None] = [why.exit, *why.turns, *why.exits_not_met]
    shown = [condition for ruling in filter(None, rulings) for condition in ruling.conditions]
    yield error_rate_in_words(why.derived)
    if not why.trial:
        yield why.guarantee or f"The exits of the {why.rules} rules carry no guarantee."
    if why.exposure and (terms := glosses(shown)):
        yield " ".join(terms)


def _others(why: Why) -> Iterator[str]:
    if others := why.others:
        named = ", ".join(f"{each.id} ({each.status})" for each in others)
        yield wrapped(f"This was the most telling skill. For another fate, name one of: {named}.", "")
