"""Sampling among the legal replies: each token is drawn among those that continue one of them."""

from collections.abc import Mapping, Sequence

from trainer.engines.types import Engine, Prompt
from trainer.runtime.seeds import seed_for
from trainer.types import TokenTurn


class LegalDraw:
    """A reply that is being drawn. `replies` has the text of each legal one, by its tokens.

    None of them may be the start of another, which the token that ends a turn sees to.
    """

    def __init__(self, prompt: Prompt, replies: Mapping[tuple[int, ...], str]) -> None:
        self._prompt, self._texts, self._possible = prompt, replies, list(replies)
        self._reply: list[int] = []
        self._logprobs: list[float] | None = []
        self._allowed: list[tuple[int, ...]] = []
        self._skip_forced()

    @property
    def is_made(self) -> bool:
        return tuple(self._reply) in self._texts

    @property
    def text(self) -> str:
        return self._texts[tuple(self._reply)]

    @property
    def turn(self) -> TokenTurn:
        return TokenTurn(self._prompt.tokens, self._reply, self._logprobs, self._allowed)

    def question(self) -> Prompt:
        seed = seed_for(self._prompt.seed, len(self._reply))
        return Prompt(self._prompt.tokens + self._reply, seed, self._prompt.episode, self._next_tokens())

    def answer(self, drawn: TokenTurn) -> None:
        self._take(drawn.reply[0], drawn.logprobs[0] if drawn.logprobs else None)
        self._skip_forced()

    def _next_tokens(self) -> tuple[int, ...]:
        return tuple(sorted({tokens[len(self._reply)] for tokens in self._possible}))

    def _take(self, token: int, logprob: float | None) -> None:
        self._allowed.append(self._next_tokens())
        self._possible = [tokens for tokens in self._possible if tokens[len(self._reply)] == token]
        self._reply.append(token)
        self._logprobs = None if logprob is None or self._logprobs is None else [*self._logprobs, logprob]

    def _skip_forced(self) -> None:
        while not self.is_made and len(following := self._next_tokens()) == 1:
            self._take(following[0], 0.0)


def draw(choices: Sequence[LegalDraw], engine: Engine, temperature: float) -> None:
    """The engine is asked only where the legal replies part ways."""
    while going := [choice for choice in choices if not choice.is_made]:
        drawn = engine.sample([choice.question() for choice in going], temperature)
        for choice, turn in zip(going, drawn, strict=True):
            choice.answer(turn)
