"""A verdict and a skill's effects on the metrics, as results give them and in words."""

from collections.abc import Mapping
from dataclasses import dataclass

from ledger.common.console import printable
from ledger.common.text import counted
from ledger.core.verdicts import Finding, Verdict
from ledger.rules.metrics import MetricEffect
from ledger.rules.verdicts import ERROR_RATE

FINDINGS: tuple[Finding, ...] = ("helps", "harms", "negligible", "undecided")
PAST_TENSE = {"helps": "helped", "harms": "harmed", "negligible": "was negligible"}
_CLEAR = 3
"""Standard errors. At 2, chance would give a cost to many skills of a large library."""


@dataclass(frozen=True)
class VerdictSpan:
    """The episodes that a verdict is about. `policy` is the version that they stated, if any."""

    first_step: int
    last_step: int
    episodes: int
    policy: str | None


@dataclass(frozen=True)
class VerdictState:
    """With no present evidence it has no `effect` or `span`. With `against`, it compares two versions."""

    verdict: Finding
    interval: tuple[float, float]
    effect: float | None
    span: VerdictSpan | None
    against: str | None


def verdict_state(verdict: Verdict) -> VerdictState:
    span = None
    if verdict.first_step is not None and verdict.last_step is not None:
        span = VerdictSpan(verdict.first_step, verdict.last_step, verdict.episodes, verdict.policy)
    return VerdictState(verdict.finding, verdict.interval, verdict.effect, span, verdict.against)


def effect_in_words(state: VerdictState) -> str:
    low, high = state.interval
    return "" if state.effect is None else f"{state.effect:+z.3f} ({low:+.3f} to {high:+.3f})"


def error_rate_in_words(derived: bool) -> str:
    rate = f"an error rate of {ERROR_RATE:.0%}"
    said = f"Verdicts have {rate} over the whole library, however often they are read."
    if derived:
        said += " This run recorded no verdicts, so they were derived just now from its episodes."
    return said


def unit_of(trial: bool) -> str:
    """A trial calls its episodes runs."""
    return "run" if trial else "episode"


def extent_in_words(span: VerdictSpan, trial: bool) -> str:
    """A trial's steps are only batches, so it gives its runs."""
    if trial:
        return counted(span.episodes, "run")
    first, last = span.first_step, span.last_step
    return f"step {last}" if first == last else f"steps {first} to {last}"


def span_in_words(span: VerdictSpan, trial: bool) -> str:
    extent = extent_in_words(span, trial)
    policy = f", under the policy “{printable(span.policy)}”" if span.policy else ""
    return extent if trial else f"{counted(span.episodes, 'episode')} of {extent}{policy}"


def past_in_words(state: VerdictState) -> str:
    """Such as "helped until step 12"."""
    assert state.span is not None
    return f"{PAST_TENSE[state.verdict]} until step {state.span.last_step}"


def clear_effects(metrics: Mapping[str, MetricEffect]) -> dict[str, MetricEffect]:
    """Those that chance hardly explains, with the largest share of the metric first."""
    clear = [
        (name, each)
        for name, each in metrics.items()
        if each.effect_se is not None
        and abs(each.effect) > _CLEAR * each.effect_se + 1e-9 * abs(each.without)
    ]
    return dict(sorted(clear, key=lambda item: abs(item[1].without / item[1].effect)))


def costs_in_words(metrics: Mapping[str, MetricEffect], most: int = 2) -> str:
    """Such as "+600 tokens, +1.2 turns"."""
    shown = list(clear_effects(metrics).items())[:most]
    return ", ".join(f"{amount(each.effect, '+')} {printable(name[:24])}" for name, each in shown)


def amount(value: float, sign: str = "") -> str:
    """A metric may be of any size, so this gives three digits or a whole number."""
    return f"{value:{sign},.0f}" if 100 <= abs(value) < 1e12 else f"{value:{sign}.3g}"
