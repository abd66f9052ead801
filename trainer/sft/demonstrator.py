"""A teacher at play, with each turn noted as the policy would have met it."""

import random
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any

from ledger import SkillText
from trainer.config import Config
from trainer.environments.pool import EnvironmentHandle, EnvironmentPool
from trainer.models.conversation import Conversation
from trainer.models.prompts import Scene, Tokenizer, Unplayable, encode_reply
from trainer.rollouts.players import Player, Reply, ReplyRequest, some
from trainer.runtime.seeds import seed_for
from trainer.runtime.threads import completed
from trainer.types import TokenTurn


class Demonstrator(Player):
    """A mistake is noted with no reply, and so gets no loss, and a turn that is too long with no prompt."""

    def __init__(self, teacher: Player, tokenizer: Tokenizer, config: Config, pool: EnvironmentPool) -> None:
        if config.sft.hinted:
            pool.require("hints", "sft.hinted")
        if config.sft.mistakes:
            pool.require("legal_replies", "sft.mistakes")
        self._teacher, self._tokenizer, self._config = teacher, tokenizer, config
        self._conversations = defaultdict[EnvironmentHandle, Conversation](
            partial(Conversation, tokenizer, config.policy)
        )
        self._hints: dict[EnvironmentHandle, Future[Sequence[SkillText]]] = {}
        self._prompts: dict[EnvironmentHandle, list[int]] = {}

    def submit(self, requests: Sequence[ReplyRequest]) -> list[Future[Any]]:
        for _, handle, seed in requests:
            if handle not in self._hints:
                is_hinted = _happens(self._config.sft.hinted, seed, "hints")
                self._hints[handle] = handle.ask("hints", seed) if is_hinted else completed([])
        return [self._submit(*each) for each in requests]

    def read(self, request: ReplyRequest, result: Any) -> Reply:
        errs, prompt = self._errs(request.seed), self._prompts[request.handle]
        reply = _mistake(request.seed, result) if errs else self._teacher.read(request, result)
        tokens = list(encode_reply(self._tokenizer, reply.text, self._config.policy.max_reply_tokens))
        if not (prompt and tokens):
            return reply._replace(turn=TokenTurn([], []))
        self._conversations[request.handle].replied(tokens)
        return reply._replace(turn=TokenTurn(prompt, [] if errs else tokens))

    def forget(self, handle: EnvironmentHandle) -> None:
        for kept in (self._conversations, self._hints, self._prompts):
            kept.pop(handle, None)

    def _submit(self, scene: Scene, handle: EnvironmentHandle, seed: int) -> Future[Any]:
        if (hints := self._hints[handle]).exception():
            return hints
        scene = scene._replace(task_skills=[*scene.task_skills, *hints.result()])
        try:
            self._prompts[handle] = self._conversations[handle].prompt(scene)
        except Unplayable:
            self._prompts[handle] = []
        if self._errs(seed):
            return handle.ask("legal_replies")
        return self._teacher.submit([ReplyRequest(scene, handle, seed)])[0]

    def _errs(self, seed: int) -> bool:
        return _happens(self._config.sft.mistakes, seed, "mistake")


def _happens(chance: float, seed: int, event: str) -> bool:
    return random.Random(seed_for(seed, event)).random() < chance


def _mistake(seed: int, replies: Sequence[str]) -> Reply:
    """Drawn word by word, as a policy's would be: the many places to go do not crowd out a wrong pick."""
    rng, possible, place = random.Random(seed), {tuple(each.split()): each for each in some(replies)}, 0
    while len(possible) > 1:
        word = rng.choice(sorted({words[place : place + 1] for words in possible}))
        possible = {words: text for words, text in possible.items() if words[place : place + 1] == word}
        place += 1
    [text] = possible.values()
    return Reply(text)
