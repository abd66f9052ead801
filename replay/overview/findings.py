"""A summary in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from datetime import timedelta
from itertools import islice

from ledger import Settings
from ledger.common.text import counted, table, wrapped
from ledger.rules import DEFAULT_RULES, RULE_SETS, rule_set
from replay.overview.answer import MOST_NAMED, in_series, remarks, some_of
from replay.overview.summary import RecentRate, Summary
from replay.state.skills import HELD, SkillState, rate_in_words, verdict_row
from replay.state.verdicts import error_rate_in_words, unit_of
from replay.state.waiting import waiting_in_words

SIMULATED = "This run is simulated: no real agent played its episodes."


def findings(result: Summary) -> list[str]:
    """What the run did, in a few sentences. Names in them are untrusted text."""
    return [
        *_episode_findings(result),
        *_library_findings(result),
        *_evaluation_findings(result),
        *_cost_findings(result),
    ]


def _episode_findings(result: Summary) -> Iterator[str]:
    def rate(window: RecentRate) -> str:
        first, last = window.first_step, window.last_step
        steps = f"at step {last}" if first == last else f"in steps {first} to {last}"
        return f"{rate_in_words(window.rate, result.graded)} {steps}"

    size = f"{counted(result.steps, 'step')} and {counted(result.episodes, 'episode')}"
    training = "training " if result.kind == "training" else ""
    judged = f"the mean {training}score" if result.graded else f"{training}success"
    early, late = result.early_success, result.late_success
    if early is None or late is None:
        yield f"No episode has {'counted' if _has_uncounted(result) else 'been played'} yet."
    elif result.is_trial:
        yield f"The trial scored {counted(result.episodes, 'run')}."
    elif early == late:
        yield f"Over {size}, {judged} was {rate(late)}."
    else:
        yield f"Over {size}, {judged} went from {rate(early)} to {rate(late)}."
    if unfinished := result.unfinished_episodes:
        yield f"{counted(unfinished, unit_of(result.is_trial))} ended with no outcome, or had none in time."
    yield from not_yet_counted(result)
    if uncounted := result.uncounted_assignments:
        yield (
            f"The figures leave out {counted(uncounted, 'assignment')} of skills that were rejected, or had "
            "left by the time that their episodes counted."
        )


def not_yet_counted(result: Summary) -> Iterator[str]:
    if result.waiting:
        yield waiting_in_words(result.waiting)
    if result.open_episodes:
        begun = counted(result.open_episodes, "episode")
        yield f"Not counted until step {result.steps + 1} closes: {begun} that began in it."


def _library_findings(result: Summary) -> Iterator[str]:
    counts = result.counts
    if result.is_trial:
        return
    if not result.proposed:
        yield "No skill was proposed."
        return
    held = sum(counts[status] for status in HELD)
    admitted = result.proposed - counts["rejected"]
    lead = f"Of {counted(result.proposed, 'skill')} proposed, the rules admitted {admitted:,}"
    if result.settings.advisory:
        yield f"{lead}. This run only advises: they would have {_exits_in_words(result.advised)}."
    else:
        yield f"{lead}, then {_exits_in_words(counts)}."
    if counts["revised"]:
        yield f"Revisions replaced {counts['revised']:,}."
    if counts["deleted"]:
        yield f"Syncs deleted {counts['deleted']:,}."
    said = f"The library holds {counted(held, 'skill')}."
    if benched := counts["benched"]:
        said += f" Of them, {benched:,} {'is' if benched == 1 else 'are'} tried less often."
    if result.measures != "skill":
        said += " These rules do not measure what any one skill adds."
    yield said


def _exits_in_words(counts: Mapping[str, int]) -> str:
    phrases = {"removed": "removed {:,} as harmful", "retired": "retired {:,}", "evicted": "evicted {:,}"}
    exits = [phrase.format(counts[fate]) for fate, phrase in phrases.items() if counts[fate]]
    return in_series(exits, "and") if exits else "removed none"


def _evaluation_findings(result: Summary) -> Iterator[str]:
    modes = {"assisted": "with its skills", "free": "without skills"}
    parts = defaultdict(list)
    for each in result.evaluations:
        if not each.finished:  # short episodes end first, and are mostly wins
            yield f"The evaluation of “{each.label}” {modes[each.mode]} is unfinished."
            continue
        rate = each.successes / (each.episodes or 1)
        unplayed = f" ({each.unplayed:,} more could not be played)" if each.unplayed else ""
        parts[each.label, each.split, each.step].append(
            f"{rate:.0%} of {counted(each.episodes, 'episode')} {modes[each.mode]}{unplayed}"
        )
    for (label, split, step), said in parts.items():
        who = f"“{label}”" if label else f"after step {step}, the policy"
        yield f"Evaluated on the split “{split}”{',' if label else ''} {who} won {' and '.join(said)}."


def _cost_findings(result: Summary) -> Iterator[str]:
    if (cost := result.cost) and (seconds := sum(cost.seconds.values())):
        stages = ", ".join(
            f"{stage} {spent / seconds:.0%}" for stage, spent in list(cost.seconds.items())[:3]
        )
        yield f"Training took {timedelta(seconds=round(seconds))} ({stages})."
        if cost.reflection_seconds >= 1:
            spent = timedelta(seconds=round(cost.reflection_seconds))
            yield f"Reflection took {spent}, counting the time in which it ran beside the update."
        if cost.restarts:
            yield f"Failures of the environment caused {counted(cost.restarts, 'restart')} of an episode."


def has_verdicts(result: Summary) -> bool:
    return result.measures == "skill" and result.proposed > result.counts["rejected"]


def headings(result: Summary) -> dict[str, str]:
    judged = "the mean score" if result.graded else "success"
    small = f"change {judged} by less than {result.settings.useful_gain:g} either way"
    return {
        "helps": "These help",
        "harms": "These harm",
        "negligible": f"These can go, as they {small}" if result.negligible_can_go else f"These {small}",
        "harmed": "These harmed, and have left",
    }


def all_remarks(result: Summary) -> list[str]:
    if not has_verdicts(result):
        return []
    return [
        *(result.trial.remarks if result.trial else ()),
        *remarks(result.verdicts, unit_of(result.is_trial), _has_uncounted(result)),
    ]


def _has_uncounted(result: Summary) -> bool:
    return bool(result.waiting or result.open_episodes or result.unfinished_episodes)


def changes_in_words(result: Summary) -> str:
    """The answer of a trial against a commit. A deleted skill that helps is among its regressions."""
    if not (result.trial and result.trial.changes):
        return ""
    changes = result.trial.changes
    tried = counted(len(changes), "change")
    found = [f"{name} ({changes[name]})" for name in result.trial.regressions]
    if not found:
        return f"Of {tried} tried, none is known to harm."
    return f"Of {tried} tried, {len(found):,} {'harms' if len(found) == 1 else 'harm'}: {some_of(found)}."


def _answer(result: Summary) -> Iterator[str]:
    """The named skills share one table's columns, with the headings between its rows."""
    if not has_verdicts(result):
        return
    titles = headings(result)
    lists: dict[str, list[SkillState]] = {
        key: skills for key in titles if (skills := getattr(result.verdicts, key))
    }
    cells = [
        verdict_row(skill, result.is_trial) for skills in lists.values() for skill in skills[:MOST_NAMED]
    ]
    rows = iter(table([""] * 5, cells, "  ").splitlines()[1:])
    for key, skills in lists.items():
        yield f"{titles[key]}:"
        yield from islice(rows, min(len(skills), MOST_NAMED))
        if (more := len(skills) - MOST_NAMED) > 0:
            yield f"  and {more:,} more, which `replay skills RUN --verdict {skills[0].verdict}` lists"
    yield from (wrapped(remark, "") for remark in all_remarks(result))
    judged = "the score" if result.graded else "success"
    legend = f"A row gives the effect on {judged}, with its interval. One point is 0.01. "
    yield wrapped((legend if lists else "") + error_rate_in_words(result.derived), "")


def summary_as_text(result: Summary) -> str:
    sections = [
        SIMULATED if result.simulated else "",
        wrapped(changes_in_words(result), ""),
        "\n".join(_answer(result)),
        wrapped(" ".join(findings(result)), ""),
    ]
    shipped = result.rules if result.rules in RULE_SETS else DEFAULT_RULES
    defaults = rule_set(shipped, Settings()).settings.model_dump()
    changed = [f"{name}={value}" for name, value in result.settings if value != defaults[name]]
    facts = {
        "rules": ", ".join([result.rules, *changed]),
        "branched from": result.parent and f"the run {result.parent.id}, after step {result.parent.step}",
        "policy": result.policy,
        "environment": result.environment,
        "embedder": result.embedder,
        "seed": str(result.seed),
        "assignments": result.assignments,
        "failed reflections": result.failed_reflections,
        "operators' acts": result.acts,
        "steps set aside": result.steps_set_aside,
        "head": result.head,
    }
    rows = [[name, f"{it:,}" if isinstance(it, int) else str(it)] for name, it in facts.items() if it]
    return "\n\n".join([*filter(None, sections), table(["The run", ""], rows)])
