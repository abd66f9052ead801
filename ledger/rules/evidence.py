"""A skill's evidence as blocks of steps, and the spans that run from each block's start to the present."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ledger.core.events import (
    EpisodeAwaited,
    EpisodeFinished,
    EpisodeUnfinished,
    EvidenceAdded,
    SkillAssigned,
)
from ledger.core.families import family_key
from ledger.core.verdicts import AwaitedObservation, Block, Evidence, Moments, Monitor
from ledger.rules import observations
from ledger.rules.confidence import EffectObservation, log, lower_bound, moments_of, negated, share_of, total
from ledger.rules.types import COHORT_PREFIX, AssignedEpisode

WINDOW = 4.0
"""How old a verdict's evidence may be, in half-lives of the run's forgetting. A block holds one of them."""
FIRST_SHARE, RENEWAL_SHARE, POLICY_SHARE = 0.5, 0.25, 0.25
"""A skill's error rate is split between its first span, later spans, and those of new policy versions."""
_MOST_BLOCKS = 7
_DECIMALS = 7


class Span(NamedTuple):
    """The evidence from `first_step` on. The awaited outcomes are at their worst for either bound."""

    first_step: int
    share: float
    known: Moments
    awaited_low: Moments
    awaited_high: Moments

    def lower(self, threshold: float) -> float:
        """It is ever too high with a chance of at most `share` times exp(-threshold)."""
        return lower_bound(self.known, self.awaited_low, threshold - log(self.share))

    def upper(self, threshold: float) -> float:
        return _upper_bound(self.known, self.awaited_high, threshold - log(self.share))


@lru_cache(maxsize=2**12)  # each exit asks for it, and again at the next step
def _upper_bound(known: Moments, awaited: Moments, threshold: float) -> float:
    return -lower_bound(negated(known), awaited, threshold)


def span_from(evidence: Evidence, index: int, family: str | None = None) -> Span:
    """Of one family, or of all."""
    first = evidence.blocks[index]
    known = total(
        moments
        for block in evidence.blocks[index:]
        for name, moments in block.moments.items()
        if family in (None, name)
    )
    awaited = [
        each
        for each in evidence.awaited.values()
        if each.step >= first.first_step and family in (None, each.family)
    ]
    low, high = (
        moments_of(observations.at_worst(awaited, sign)) if awaited else Moments() for sign in (1, -1)
    )
    return Span(first.first_step, first.share, known, low, high)


def spans(evidence: Evidence) -> Iterator[Span]:
    return (span_from(evidence, index) for index in range(len(evidence.blocks)))


def present_span(evidence: Evidence, age: float, family: str | None = None) -> Span | None:
    """The longest that is recent enough and of the present policy, if it has any evidence."""
    for index, block in enumerate(evidence.blocks):
        if block.first_step >= evidence.monitor.since and block.age is not None and age - block.age <= WINDOW:
            span = span_from(evidence, index, family)
            return span if span.known.weight else None
    return None


class Arrivals(NamedTuple):
    """What one step's closing brings for one skill. `dropped` has the `task_key` of each that was lost."""

    finished: list[AssignedEpisode]
    awaited: list[tuple[SkillAssigned, EpisodeAwaited]]
    dropped: list[str]


class _Seen(NamedTuple):
    """One episode. `group` is None for an ungrouped one, and `finished` for one that is awaited."""

    assignment: SkillAssigned
    family: str
    policy: str | None
    group: str | None
    finished: AssignedEpisode | None


def task_key(episode: EpisodeFinished | EpisodeUnfinished) -> str:
    """What its observation is awaited under: its group, unless that is only a cohort."""
    return episode.episode if episode.group.startswith(COHORT_PREFIX) else episode.group


def observed(
    skill: str, evidence: Evidence, arrivals: Arrivals, step: int, *, is_only_span: bool = False
) -> EvidenceAdded | None:
    """What the arrivals add to the evidence, if anything. The event still lacks its verdict."""
    found: defaultdict[tuple[int, str], list[EffectObservation]] = defaultdict(list)
    late: defaultdict[str, list[AssignedEpisode]] = defaultdict(list)
    for each in arrivals.finished:
        if each.episode.late:
            late[task_key(each.episode)].append(each)
    settled = sorted(name for name in {*late, *arrivals.dropped} if name in evidence.awaited)
    for name in filter(late.__contains__, settled):
        blank = evidence.awaited[name]
        if observation := observations.of_awaited(blank, late[name]):
            found[blank.step, blank.family].append(observation)

    monitor = evidence.monitor
    opened: list[tuple[int, float]] = []
    means: dict[str, observations.Mean] = {}
    awaited: dict[str, AwaitedObservation] = {}
    for began, seen in _by_step(arrivals, step):
        version = _main_version(seen, monitor)
        is_first = not evidence.blocks and not opened
        monitor, share = _following(monitor, version, began, is_first, all(each.group for each in seen))
        if share:
            opened.append((began, 1.0 if is_only_span else share))
        for (family, group), alike in _by_task(each for each in seen if each.policy == version):
            if group is not None and alike[0].finished is None:
                awaited[group] = observations.awaited_group(began, family)
                continue
            if group is not None:
                if observation := observations.of_group([each.finished for each in alike if each.finished]):
                    found[began, family].append(observation)
                continue
            mean = means.get(family) or evidence.means.get(family, observations.PRIOR_MEAN)
            new, blanks, mean = observations.of_traffic(began, family, [*map(_scored, alike)], mean)
            found[began, family] += new
            awaited |= blanks
            means[family] = round(mean[0], _DECIMALS), round(mean[1], _DECIMALS)

    added = tuple((*key, _rounded(moments_of(found[key]))) for key in sorted(found) if found[key])
    if not (added or awaited or settled or monitor.policies != evidence.monitor.policies):
        return None
    return EvidenceAdded(
        skill=skill,
        opened=tuple(opened),
        added=added,
        means=means,
        awaited=awaited,
        settled=tuple(settled),
        monitor=monitor,
    )


def renewed(event: EvidenceAdded, step: int, *, afresh: bool) -> EvidenceAdded:
    """With a block for the episodes after `step`. `afresh` keeps all that is earlier out of verdicts."""
    monitor = event.monitor
    opened = *event.opened, (step + 1, RENEWAL_SHARE * share_of(monitor.renewals))
    monitor = replace(monitor, renewals=monitor.renewals + 1)
    if afresh:
        monitor = replace(monitor, since=step + 1, drift=(0.0, 0.0))
    return event.model_copy(update={"opened": opened, "monitor": monitor})


def extended(evidence: Evidence, event: EvidenceAdded, age: float) -> Evidence:
    """`age` is the library's, in half-lives."""
    blocks, families, last_step = list(evidence.blocks), evidence.families, evidence.last_step
    for first_step, share in event.opened:
        if all(block.first_step != first_step for block in blocks):
            blocks = sorted([*blocks, Block(first_step, share, None, {})], key=lambda each: each.first_step)
    for step, family, moments in event.added:
        index = max(sum(block.first_step <= step for block in blocks) - 1, 0)
        blocks[index] = _with(blocks[index], {family: moments}, age)
        families += () if family in families else (family,)
        last_step = max(last_step, step)
    while len(blocks) > _MOST_BLOCKS:
        blocks[:2] = [_with(blocks[0], blocks[1].moments, age)]
    awaited = evidence.awaited
    if event.awaited or event.settled:
        settled = set(event.settled)
        awaited = {name: each for name, each in awaited.items() if name not in settled} | event.awaited
    means = evidence.means | event.means if event.means else evidence.means
    return Evidence(tuple(blocks), event.monitor, last_step, families, means, awaited)


def cleared(evidence: Evidence) -> Evidence:
    """For another question about the same skill, which must not spend the same shares of its error rate."""
    monitor = evidence.monitor
    return Evidence(monitor=Monitor(policies=monitor.policies, renewals=monitor.renewals + 1))


def is_moving(monitor: Monitor) -> bool:
    """Whether its groups state another version at every step, as in training. None is then the policy."""
    return monitor.policy is None and len(set(monitor.stated)) > 1


def _with(block: Block, moments: dict[str, Moments], age: float) -> Block:
    old = block.moments
    sums = {family: total([old[family], new]) if family in old else new for family, new in moments.items()}
    return Block(block.first_step, block.share, age if block.age is None else block.age, old | sums)


def _by_step(arrivals: Arrivals, step: int) -> list[tuple[int, list[_Seen]]]:
    """The episodes whose injection was left to chance, by the step in which they began."""
    steps: defaultdict[int, list[_Seen]] = defaultdict(list)
    for each in arrivals.finished:
        assignment, episode = each
        if 0 < assignment.probability < 1 and not episode.late:
            group = None if episode.group.startswith(COHORT_PREFIX) else episode.group
            seen = _Seen(assignment, family_key(episode.family or ""), episode.policy, group, each)
            steps[episode.started or step].append(seen)
    for assignment, awaited in arrivals.awaited:
        if 0 < assignment.probability < 1:
            seen = _Seen(assignment, family_key(awaited.family or ""), awaited.policy, awaited.group, None)
            steps[awaited.started].append(seen)
    return sorted(steps.items())


def _by_task(seen: Iterator[_Seen]) -> list[tuple[tuple[str, str | None], list[_Seen]]]:
    """Each group under its family, and each family's ungrouped episodes together."""
    parts: defaultdict[tuple[str | None, str], list[_Seen]] = defaultdict(list)
    for each in seen:
        parts[each.group, "" if each.group else each.family].append(each)
    return [
        ((min(each.family for each in parts[key]), key[0]), parts[key])
        for key in sorted(parts, key=lambda key: (key[0] or "", key[1]))
    ]


def _scored(seen: _Seen) -> tuple[SkillAssigned, float | None, bool]:
    if seen.finished is None:
        return seen.assignment, None, False
    return seen.assignment, seen.finished.episode.effective_score, not seen.finished.episode.delay


def _main_version(seen: Sequence[_Seen], monitor: Monitor) -> str | None:
    """Versions may play side by side. The last one stays until another plays over twice as many episodes."""
    counts: defaultdict[str | None, int] = defaultdict(int)
    for each in seen:
        counts[each.policy] += 1
    most = max(counts, key=lambda version: (counts[version], version or ""))
    last = monitor.stated[-1] if monitor.stated else None
    return last if 2 * counts[last] >= counts[most] else most


def _following(
    monitor: Monitor, version: str | None, step: int, is_first: bool, in_groups: bool
) -> tuple[Monitor, float | None]:
    """The monitor once `version` has played in `step`, and the share of any block that then begins."""
    before, last = monitor.stated or ((version, version) if is_first else (None, None))
    policy = None if in_groups and before != last != version else version
    stated = () if last is None and version is None else (last, version)
    if is_first and not monitor.renewals:
        return Monitor(policy=policy, stated=stated), FIRST_SHARE
    if not is_first and policy == monitor.policy:
        return (monitor if stated == monitor.stated else replace(monitor, stated=stated)), None
    changed = Monitor(max(monitor.since, step), policy, stated, monitor.policies + 1, monitor.renewals)
    return changed, POLICY_SHARE * share_of(monitor.policies)


def _rounded(moments: Moments) -> Moments:
    """Sums are rounded to keep the record short."""
    return Moments(moments.episodes, *(round(each, _DECIMALS) for each in moments[1:]))
