"""The two losses that move skills into the weights: the rows that each is taken on.

The imitation loss has a step's won episodes, as if they had been played with no skill in the prompt. SDAR's
(arXiv 2605.15155) has the episodes that were in fact played with none, won or lost.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile

from trainer.config import Config, PolicyConfig
from trainer.models.citations import without_citations
from trainer.models.conversation import Conversation
from trainer.models.prompts import Scene, Tokenizer, Unplayable, as_plain_text, paragraphs, turn_prompt
from trainer.objective import TokenRow, episode_rows
from trainer.types import Group, Rollout, TokenTurn, Trajectory


def imitated_rows(groups: Sequence[Group], tokenizer: Tokenizer, config: Config) -> list[TokenRow]:
    """Won episodes share the loss's weight equally, and so do the tokens of each."""
    if not config.imitation_weight:
        return []
    won = (rollout for group in groups for rollout in group if rollout.trajectory.success)
    episodes = [turns for rollout in won if (turns := list(_unaided(rollout, tokenizer, config.policy)))]
    return [
        row for turns in episodes for row in episode_rows(turns, 1.0, config.imitation_weight / len(episodes))
    ]


def sdar_rows(groups: Sequence[Group], tokenizer: Tokenizer, config: Config) -> list[TokenRow]:
    """All their tokens share the loss's weight equally."""
    if not config.sdar_weight:
        return []
    unaided = (rollout for group in groups for rollout in group if not rollout.skills)
    rows = [row for each in unaided for row in episode_rows(_with_teacher(each, tokenizer, config.policy))]
    tokens = sum(len(row.places()) for row in rows)
    return [row._replace(weight=config.sdar_weight / tokens) for row in rows]


def _with_teacher(rollout: Rollout, tokenizer: Tokenizer, config: PolicyConfig) -> Iterator[TokenTurn]:
    """A turn is left out if its skills do not fit into a prompt."""
    opening, transitions = rollout.trajectory.opening, rollout.trajectory.transitions
    conversation = Conversation(tokenizer, config)
    for place, (turn, skills) in enumerate(zip(rollout.turns, rollout.teacher_skills, strict=True)):
        with suppress(Unplayable):
            prompt = conversation.prompt(Scene(Trajectory(opening, transitions[:place]), *skills))
            conversation.replied(turn.reply)
            yield replace(turn, teacher_prompt=prompt)


def teacher_rows(rows: Sequence[TokenRow]) -> list[TokenRow]:
    """The same replies in the same order, after the teacher's prompts."""
    return [
        taught
        for row in rows
        for taught in episode_rows(replace(turn, prompt=list(turn.teacher_prompt)) for turn in row.turns)
    ]


def _unaided(rollout: Rollout, tokenizer: Tokenizer, config: PolicyConfig) -> Iterator[TokenTurn]:
    """The well-formed turns, with no skill in the prompt and none cited in the reply."""
    opening, transitions = rollout.trajectory.opening, rollout.trajectory.transitions
    conversation = Conversation(tokenizer, config)
    for place, (turn, transition) in enumerate(zip(rollout.turns, transitions, strict=True)):
        scene = Scene(Trajectory(opening, transitions[:place]))
        prompt, reply = conversation.prompt(scene), turn.reply
        said = str(tokenizer.decode(reply, skip_special_tokens=True))
        kept: str | None = said
        if not turn.allowed:  # a legal reply is in the environment's words
            bare = paragraphs(config.system, opening.system, turn_prompt(scene, config.history))
            kept = without_citations(said, transition.action, bare, rollout.skills)
        if kept != said:
            reply = _reworded(reply, transition.action if kept is None else kept, tokenizer)
        conversation.replied(reply)
        if transition.valid and reply and kept is not None:
            yield TokenTurn(prompt, reply, allowed=turn.allowed)


def _reworded(reply: Sequence[int], text: str, tokenizer: Tokenizer) -> list[int]:
    """`text`, and then the control tokens that ended `reply`."""
    ending = takewhile(lambda token: not tokenizer.decode([token], skip_special_tokens=True), reversed(reply))
    return [*tokenizer.encode(as_plain_text(tokenizer, text), add_special_tokens=False), *reversed([*ending])]
