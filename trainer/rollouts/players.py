"""Whoever replies to an episode's turns: the policy, an endpoint's model, the planner, or chance."""

import random
from collections import defaultdict
from collections.abc import Collection, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple, Protocol

from ledger import Fits, LedgerError
from ledger.core.events import Player as Kind
from trainer.config import Config, PolicyConfig
from trainer.engines.types import Engine, Prompt
from trainer.environments.pool import EnvironmentFault, EnvironmentHandle, EnvironmentPool
from trainer.models.chat import Answer, Chat, estimated_tokens
from trainer.models.conversation import Conversation
from trainer.models.prompts import Preamble, Scene, Tokenizer, Unplayable, decode_reply, encode_reply, fitted
from trainer.models.room import Room
from trainer.rollouts.legal import LegalDraw, draw
from trainer.runtime.threads import completed
from trainer.types import Opening, TokenTurn

_A_TURN = "You are in a room, and the door is shut. Reply with one short action that gets you out."


class ReplyRequest(NamedTuple):
    scene: Scene
    handle: EnvironmentHandle
    seed: int


class Reply(NamedTuple):
    """`tokens` counts those read and those written."""

    text: str
    turn: TokenTurn | None = None
    tokens: int = 0
    shown: str = ""


class Player(Protocol):
    """A reply is begun by `submit` and made by `read`. Either can fail with `Unplayable`."""

    def submit(self, requests: Sequence[ReplyRequest]) -> list[Future[Any]]: ...

    def read(self, request: ReplyRequest, result: Any) -> Reply:
        """`result` is that of the request's future."""
        ...

    def wait(self, futures: Collection[Future[Any]]) -> None:
        """Return once one of these is done."""
        wait(futures, return_when=FIRST_COMPLETED)

    def forget(self, handle: EnvironmentHandle) -> None:
        """The episode has ended."""
        return

    def room_in(self, opening: Opening) -> Fits | None:
        """Whether its prompts for this task can hold some skills. None if there is no known limit."""
        return None


class PolicyPlayer(Player):
    def __init__(
        self, engine: Engine, tokenizer: Tokenizer, config: PolicyConfig, temperature: float
    ) -> None:
        self._engine, self._tokenizer = engine, tokenizer
        self._config, self._temperature = config, temperature
        self._conversations = defaultdict[EnvironmentHandle, Conversation](
            partial(Conversation, tokenizer, config)
        )

    def submit(self, requests: Sequence[ReplyRequest]) -> list[Future[Any]]:
        lists = [
            each.handle.ask("legal_replies") if self._config.legal_replies else None for each in requests
        ]
        work = list(map(self._prepared, requests, lists))
        draw([each for each in work if isinstance(each, LegalDraw)], self._engine, self._temperature)
        turns = iter(
            self._engine.submit([each for each in work if isinstance(each, Prompt)], self._temperature)
        )
        return [next(turns) if isinstance(each, Prompt) else completed(each) for each in work]

    def read(self, request: ReplyRequest, result: TokenTurn | LegalDraw) -> Reply:
        if isinstance(result, LegalDraw):
            text, turn = result.text, result.turn
        else:
            text, turn = decode_reply(self._tokenizer, result, request.scene.trajectory.opening), result
        (conversation := self._conversations[request.handle]).replied(turn.reply)
        return Reply(text, turn, len(turn.prompt) + len(turn.reply), conversation.shown)

    def wait(self, futures: Collection[Future[Any]]) -> None:
        self._engine.wait(futures)

    def forget(self, handle: EnvironmentHandle) -> None:
        self._conversations.pop(handle, None)
        self._engine.forget(handle)

    def room_in(self, opening: Opening) -> Fits:
        return Room(self._tokenizer, self._config, opening).fits

    def _prepared(
        self, request: ReplyRequest, legal: Future[Sequence[str]] | None
    ) -> Prompt | LegalDraw | Exception:
        """A failure is returned, as it is one episode's alone."""
        scene, handle, seed = request
        try:
            prompt = Prompt(self._conversations[handle].prompt(scene), seed, handle)
            return LegalDraw(prompt, self._encoded(legal.result())) if legal else prompt
        except (Unplayable, EnvironmentFault) as error:
            return error

    def _encoded(self, replies: Sequence[str]) -> dict[tuple[int, ...], str]:
        limit = self._config.max_reply_tokens
        encoded = {encode_reply(self._tokenizer, text, limit): text for text in some(replies)}
        if () in encoded:
            raise Unplayable(
                f"The legal reply {encoded[()][:80]!r} is longer than policy.max_reply_tokens, {limit}."
            )
        return encoded


class EndpointPlayer(Player):
    """A refusal or an empty reply is the model's move. A call that fails is not."""

    def __init__(self, config: Config, temperature: float) -> None:
        if not config.player.endpoint:
            raise LedgerError("No model is named to play. Set player.endpoint and player.model.")
        self._chat, self._config = Chat(config.player, "player"), config
        self._options = {"temperature": temperature} if config.player.send_temperature else {}

    def submit(self, requests: Sequence[ReplyRequest]) -> list[Future[Any]]:
        return [self._ask(each.scene) for each in requests]

    def _ask(self, scene: Scene) -> Future[Answer]:
        preamble = Preamble.of(scene.trajectory.opening, self._config.policy)
        before = "".join([preamble.tools, *(each.content for each in preamble.messages)])
        # The estimate decides how much history is shown; only the endpoint knows what is too long for it.
        prompt = fitted(scene, self._config.policy, lambda text: estimated_tokens(before + text))
        return self._chat.ask(prompt, **preamble.chat(prompt), **self._options)

    def read(self, request: ReplyRequest, result: Answer) -> Reply:
        if result.text is None:
            raise Unplayable(result.problem)
        return Reply(result.text, tokens=result.tokens)

    def try_endpoint(self) -> None:
        """One call must give some text, so that a mistake shows before any work."""
        if problem := self._chat.ask(_A_TURN, **self._options).result().problem:
            advice = (
                "If the model takes no temperature, set player.send_temperature to false; some take one when "
                'player.reasoning_effort is "none".'
                if self._options and "temperature" in problem.lower()
                else "Check [player]."
            )
            raise LedgerError(f"A test turn by {self._config.player.model} failed. {advice} {problem}")


class Planner(Player):
    def submit(self, requests: Sequence[ReplyRequest]) -> list[Future[Any]]:
        return [each.handle.ask("planned_reply") for each in requests]

    def read(self, request: ReplyRequest, result: str) -> Reply:
        return Reply(result)


class RandomPlayer(Player):
    def submit(self, requests: Sequence[ReplyRequest]) -> list[Future[Any]]:
        return [each.handle.ask("legal_replies") for each in requests]

    def read(self, request: ReplyRequest, result: Sequence[str]) -> Reply:
        return Reply(random.Random(request.seed).choice(some(result)))


def some(replies: Sequence[str]) -> Sequence[str]:
    if not replies:
        raise Unplayable("The environment offers no legal reply.")
    return replies


def other_player(kind: Kind, config: Config, pool: EnvironmentPool, temperature: float) -> Player:
    """Any player but the policy."""
    if kind == "endpoint":
        return EndpointPlayer(config, temperature)
    pool.require("planned_reply" if kind == "planner" else "legal_replies", f"the {kind} player")
    return Planner() if kind == "planner" else RandomPlayer()
