"""What every engine offers."""

from collections.abc import Collection, Hashable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple, Protocol

from trainer.types import TokenTurn


class Prompt(NamedTuple):
    """`seed` is that of one episode's turn, so that a reply does not depend on its batch.

    Prompts of one `episode` tend to extend one another. With `allowed`, the reply is one of those tokens.
    Either all prompts of a call have it, or none.
    """

    tokens: list[int]
    seed: int
    episode: Hashable = None
    allowed: Sequence[int] = ()


class Engine(Protocol):
    def submit(self, prompts: Sequence[Prompt], temperature: float) -> list[Future[TokenTurn]]:
        """Begin a reply to each prompt. Earlier ones may still be under way. A temperature of 0 is greedy."""
        ...

    def wait(self, futures: Collection[Future[Any]]) -> None:
        """Return once one of these is done. They may be replies, or environments' steps."""
        wait(futures, return_when=FIRST_COMPLETED)

    def sample(self, prompts: Sequence[Prompt], temperature: float) -> list[TokenTurn]:
        """Submit the prompts, and wait for all of their replies."""
        replies = self.submit(prompts, temperature)
        for reply in replies:
            self.wait([reply])
        return [reply.result() for reply in replies]

    def forget(self, episode: Hashable) -> None:
        """Free what was cached for an episode that has ended."""
        return

    def refresh(self) -> None:
        """Take on the policy's weights after an update. Every rank calls it, with no reply under way."""
        return

    def close(self) -> None:
        """Give up what is under way, and free threads and connections."""
        return
