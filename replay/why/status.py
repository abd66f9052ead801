"""Where a skill stands in the library, and on what ground."""

from collections.abc import Iterator

from ledger.rules import RULE_SETS
from ledger.state.admission import GUARD_RULE
from replay.state.skills import ADVICE, rate_in_words
from replay.why.results import Why

_PLAIN = {
    "active": "Kept: after step {step} it meets no exit.",
    "incubating": "Kept: after step {step} it is incubating, too young or too little tried to meet an exit.",
    "quarantined": "Kept, but after step {step} it is in quarantine and is not used.",
    "pending": "Admitted, but after step {step} it is not used, as it awaits `ledger approve`.",
    "deleted": "Deleted at step {exited}: its folder was gone at a sync.",
    "evicted": "Evicted at step {exited}: its pool was over capacity, and it was worth least.",
}


def status_in_words(why: Why) -> str:
    return " ".join(_sentences(why))


def _sentences(why: Why) -> Iterator[str]:
    match why.status:
        case "rejected":
            yield _rejection(why)
        case "retired" | "removed" | "evicted" if why.exit and why.rules not in RULE_SETS:
            # The grounds that are given below are those of the shipped rules.
            yield f"{why.status.capitalize()} at step {why.exited} by the rule {why.exit.rule}."
            if why.status == "removed":
                yield _ban(why)
        case "retired":
            yield from _retirement(why)
        case "removed":
            yield f"Removed as harmful at step {why.exited}: episodes did worse with it."
            if why.measures == "skill" and why.verdict != "harms":
                yield "The rule for removal weighs each skill alone, so a removal is not by itself a verdict."
            yield _ban(why)
        case "revised":
            yield _replacement(why)
        case "benched":
            yield (
                f"Benched: after step {why.step} it is tried less often, and is not used in evaluation. That "
                "is a decision on where to spend episodes, and no claim about the skill."
            )
        case _ if why.erased and why.exited is None:
            yield "Erased: its text was redacted, so it is no longer used."
        case "active" | "incubating" if why.trial:
            return
        case "active" | "incubating" if why.advised:
            yield "Kept, because this run only advises."
        case status:
            yield _PLAIN[status].format(step=why.step, exited=why.exited)
    for turn in why.turns:
        if turn.fate:
            yield f"At step {turn.step} the rules advised {ADVICE[turn.fate]}."


def _replacement(why: Why) -> str:
    if why.against:
        return f"It left at step {why.exited}, and the version that it was tried against stayed."
    heir = next((f" {each.id}" for each in why.descendants if not each.against), "")
    return f"Replaced at step {why.exited} by its revision{heir}."


def _rejection(why: Why) -> str:
    admission = why.admission
    rejected, (rule, _, guard) = f"Rejected at step {admission.step}", admission.rule.partition(": ")
    if rule == GUARD_RULE:
        return (
            f"{rejected} by a guard ({guard}). Guards act before any evidence, and no utility overrides them."
        )
    failed = next(condition for condition in admission.conditions if not condition.holds)
    if failed.quantity == "admitted_this_step":
        return f"{rejected}: its pool had taken all the skills that one step allows."
    nearest = admission.nearest
    if failed.quantity != "similarity" or nearest is None:
        return f"{rejected} by the rule {admission.rule}."
    which = "which was removed as harmful" if nearest.banned else "which was already in its pool"
    return f"{rejected} as a duplicate of {nearest.id}, {which}."


def _ban(why: Why) -> str:
    if not why.banned:
        return "An operator has since ended its ban, so it blocks no candidate."
    if why.tries_corrections:
        return "Its text is barred, but a correction in like words gets a trial."
    return "Its near-duplicates are barred too."


def _retirement(why: Why) -> Iterator[str]:
    if why.best:
        yield "It helped, and then was no longer needed."
        if why.stretches:
            yield _unaided(why)
    ground = "it showed no gain"
    if why.guarantee:
        ground = f"the comparisons had ruled out that it keeps adding {why.settings.useful_gain:g} or more"
    yield f"Retired at step {why.exited}: {ground}, and episodes mostly went well without it."
    yield "That is no proof that the policy learned it."


def _unaided(why: Why) -> str:
    first, *_, last = why.stretches
    early, late = (rate_in_words(each.success_without, why.graded) for each in (first, last))
    without = f"{'The score' if why.graded else 'Success'} without it"
    if early == late:
        return f"{without} stayed near {late}."
    return (
        f"{without} {'rose' if last.success_without > first.success_without else 'fell'} from {early} (up to "
        f"step {first.last_step}) to {late} (from step {last.first_step} on)."
    )
