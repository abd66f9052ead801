"""What was measured of a skill, in words and tables."""

from collections.abc import Iterator
from shlex import quote

from ledger.common.text import counted, plus_minus
from replay.state.skills import rate_in_words
from replay.state.waiting import waiting_in_words
from replay.why.comparison import arms_in_words
from replay.why.layout import Section, Table
from replay.why.results import PairedEpisode, Stretch, Why

PAIR_IN_WORDS = "The two are of one group, and were picked to show the effect. They prove nothing."
_EXITS = {"removed": "removal", "retired": "retirement"}


def figures(why: Why) -> Section:
    sentences = {"skill": _of_the_skill, "bundle": _of_its_bundles, None: _of_nothing}[why.measures]
    episode = "episode that counts" if why.waiting else why.unit
    unmeasured = f"No {episode} has selected it, so nothing was measured."
    said = [*sentences(why)] if why.exposure else [unmeasured]
    if why.waiting and not why.exit:
        said.append(waiting_in_words(why.waiting))
    return Section("What was measured", [] if why.status == "rejected" else said)


def _of_the_skill(why: Why) -> Iterator[str]:
    episodes, compared = counted(why.exposure, why.unit), counted(why.evidence, "comparison")
    yield f"Selected in {episodes}, which gave {compared} of {why.unit}s with and without it."
    if why.evidence:
        yield f"Utility, the change in {why.judged} when injected: {_utility(why)}"
    if why.mastery is not None:
        yield f"Mastery, {why.judged} without it: {plus_minus(why.mastery, why.mastery_se, '.3f')}"
    if why.evidence and why.span and not why.against:
        yield "Utility weighs the evidence in another way than the effect does, and no verdict rests on it."
    if why.guarantee and why.status == "retired" and (why.utility or 0) > why.settings.useful_gain:
        yield "Both figures still count its earlier steps. Retirement asks whether the gain has lasted."
    if forecast := why.forecast:
        steps = counted(forecast.steps, "step")
        result = f"meet no exit within {steps}"
        if forecast.verdict:
            result = f"meet the rule for {_EXITS[forecast.verdict]} in about {steps}"
        yield f"Going on as in its last {counted(forecast.like_last, 'step')}, it would {result}."


def _of_its_bundles(why: Why) -> Iterator[str]:
    yield why.method
    yield f"Used in {counted(why.exposure, 'episode')}, for {counted(why.evidence, 'comparison')}."
    if why.evidence:
        yield (
            f"Utility, the change in {why.judged} when it was injected together with other skills: "
            f"{_utility(why)}. That does not show what it adds itself."
        )
    if why.mastery is not None:
        yield f"Mastery, {why.judged} without them: {plus_minus(why.mastery, why.mastery_se, '.3f')}"


def _of_nothing(why: Why) -> Iterator[str]:
    yield why.method
    yield f"Selected in {counted(why.exposure, 'episode')}."


def _utility(row: Why | Stretch) -> str:
    return plus_minus(row.utility, row.utility_se, "+.3f")


def life(why: Why) -> Section:
    table = Table(_stretch_header(why), [_pooled(row, why.graded) for row in why.stretches])
    return Section(
        "Its life, each stretch measured on its own", [table] if table.rows and not why.trial else []
    )


def policies(why: Why) -> Section:
    rows = [[row.policy or "(not stated)", *_pooled(row, why.graded)] for row in why.policies or ()]
    block = Table(["policy", *_stretch_header(why)], rows) if rows else "It has no comparison."
    return Section(
        "By version of the policy, each measured on its own", [] if why.policies is None else [block]
    )


def _stretch_header(why: Why) -> list[str]:
    return ["steps", "comparisons", f"{why.judged} with it", "without it", "utility"]


def _pooled(row: Stretch, graded: bool) -> list[str]:
    return [
        "-".join(map(str, sorted({row.first_step, row.last_step}))),
        f"{row.comparisons:,}",
        rate_in_words(row.success_with, graded),
        rate_in_words(row.success_without, graded),
        _utility(row),
    ]


def comparisons(why: Why) -> Section:
    heading = "The comparisons that weighed most"
    if not why.comparisons:
        return Section(heading, [])
    rows = [
        [
            str(row.step),
            row.group,
            *arms_in_words(row, why.graded),
            f"{row.difference:+.2f}",
            f"{row.share:.1%}",
            f"{row.contribution:+.3f}",
        ]
        for row in why.comparisons
    ]
    arms = ["score with", "score without"] if why.graded else ["won with", "won without"]
    table = Table(["step", "group", *arms, "difference", "weight", "adds to utility"], rows)
    first = why.comparisons[0]
    which = "" if first.skill == why.id else f" of the earlier version {first.skill}"
    hint = (
        f"`replay why`{which} with `--comparison {first.step}:{first.group}` lists the episodes behind one."
    )
    return Section(heading, [table, hint])


def pair(why: Why) -> Section:
    heading = f"One {why.unit} with it and one without"
    if not (found := why.pair):
        return Section(heading, [])

    def row(arm: str, each: PairedEpisode) -> list[str]:
        outcome = f"{each.score:.2f}" if why.graded else "won" if each.success else "lost"
        return [arm, outcome, f"replay episode RUN {quote(each.episode)} --step {found.step}"]

    rows = [row("injected", found.treated), row("withheld", found.withheld)]
    return Section(heading, [Table(["the skill was", "outcome", "its transcript"], rows), PAIR_IN_WORDS])
