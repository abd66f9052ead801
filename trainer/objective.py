"""What Eq. 3 needs of a step's episodes: rows with their advantages and weights, in batches."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from trainer.types import Group, TokenTurn


class TokenRow(NamedTuple):
    """One sequence of tokens, with a loss on the replies of `turns`. Each turn extends the one before."""

    turns: Sequence[TokenTurn]
    advantage: float = 0.0
    weight: float = 0.0
    """What each token of a reply counts for in the objective: 1 / (episodes * L_e)."""

    @property
    def prompt(self) -> list[int]:
        return self.turns[0].prompt

    @property
    def completion(self) -> list[int]:
        """All that follows the first prompt: the replies, and whatever came between them."""
        return self.turns[-1].prompt[len(self.prompt) :] + self.turns[-1].reply

    def places(self) -> list[int]:
        """Those of the replies' tokens in `completion`."""
        starts = [len(turn.prompt) - len(self.prompt) for turn in self.turns]
        return [
            start + at
            for start, turn in zip(starts, self.turns, strict=True)
            for at in range(len(turn.reply))
        ]


def advantages(rewards: Sequence[float]) -> list[float]:
    """As TRL's: over the sample standard deviation plus 1e-4."""
    if len(set(rewards)) == 1:
        return [0.0] * len(rewards)
    mean, spread = fmean(rewards), stdev(rewards) + 1e-4
    return [(reward - mean) / spread for reward in rewards]


def episode_rows(turns: Iterable[TokenTurn], advantage: float = 0.0, weight: float = 0.0) -> list[TokenRow]:
    """One row for a conversation, and otherwise one for each turn. Their replies' tokens share `weight`."""
    runs: list[list[TokenTurn]] = []
    so_far: list[int] = []
    for turn in (each for each in turns if each.reply):
        if not runs or turn.prompt[: len(so_far)] != so_far:
            runs.append([])
        runs[-1].append(turn)
        so_far = turn.prompt + turn.reply
    tokens = sum(len(turn.reply) for run in runs for turn in run)
    return [TokenRow(run, advantage, weight / tokens) for run in runs]


def weighted_rows(groups: Sequence[Group]) -> list[TokenRow]:
    episodes = sum(map(len, groups))
    return [
        row
        for group in groups
        for rollout, advantage in zip(group, advantages([each.reward for each in group]), strict=True)
        for row in episode_rows(rollout.turns, advantage, 1 / episodes)
    ]


def mini_batches(
    rows: Sequence[TokenRow], imitated: Sequence[TokenRow], turns: int, seed: int
) -> list[tuple[list[TokenRow], list[TokenRow]]]:
    """Both kinds of row for each update: about `turns` turns of `rows`, or with 0 all of them.

    The weights are scaled so that the mean of the mini-batches' losses is the whole step's loss.
    """
    count = min(math.ceil(sum(len(row.turns) for row in rows) / turns), len(rows)) if turns else 1
    return list(zip(_split(rows, count, seed), _split(imitated, count, seed), strict=True))


def _split(rows: Sequence[TokenRow], count: int, seed: int) -> list[list[TokenRow]]:
    """At random, into parts with as nearly the same number of turns as whole rows allow."""
    parts: list[list[TokenRow]] = [[] for _ in range(count)]
    sizes = [0] * count
    for row in random.Random(seed).sample(rows, len(rows)) if count > 1 else rows:
        least = sizes.index(min(sizes))
        parts[least].append(row._replace(weight=row.weight * count))
        sizes[least] += len(row.turns)
    return parts


def merged(rows: Sequence[TokenRow]) -> list[TokenRow]:
    """Equal rows as one, with the same gradient. The clip depends on an advantage's sign, so that counts."""
    alike = defaultdict(list)
    for row in rows:
        replies = (
            (len(turn.prompt), *(turn.logprobs or ()), *turn.allowed, *turn.teacher_prompt)
            for turn in row.turns
        )
        alike[tuple(row.prompt), tuple(row.completion), tuple(replies), row.advantage > 0].append(row)
    return [_as_one(each) for each in alike.values()]


def _as_one(rows: Sequence[TokenRow]) -> TokenRow:
    weights = [row.weight for row in rows]
    return TokenRow(rows[0].turns, fmean([row.advantage for row in rows], weights), sum(weights))


def batches(rows: Sequence[TokenRow], budget: int) -> list[list[TokenRow]]:
    """Rows of like length together, with at most `budget` padded tokens a batch, or a single row."""
    result: list[list[TokenRow]] = []
    longest = 0
    for row in sorted(rows, key=lambda row: len(row.prompt)):
        longest = max(longest, len(row.completion))
        if not result or (len(result[-1]) + 1) * (len(row.prompt) + longest) > budget:
            result.append([])
            longest = len(row.completion)
        result[-1].append(row)
    return result


def dealt(made: Sequence[list[TokenRow]], rank: int, ranks: int) -> list[list[TokenRow]]:
    """One rank's batches. All take part in every backward, so a short hand gets a turn of no weight."""
    fillers = ([TokenRow(made[0][0].turns[:1])] for _ in range(-len(made) % ranks))
    return [*made, *fillers][rank::ranks]
