"""`Client` for asyncio."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ledger.client.client import Client, RemoteEpisode
from ledger.client.transport import on_a_thread

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _awaited(
    method: Callable[Concatenate[Client, _P], _T],
) -> Callable[Concatenate["AsyncClient", _P], Coroutine[Any, Any, _T]]:
    @wraps(method)
    async def call(self: "AsyncClient", /, *arguments: _P.args, **options: _P.kwargs) -> _T:
        reply = on_a_thread(partial(method, self._client, *arguments, **options))
        try:
            return await asyncio.wrap_future(reply)
        except asyncio.CancelledError:
            on_a_thread(lambda: _give_up_unseen(self._client, reply.result()))
            raise

    return call


def _give_up_unseen(client: Client, result: object) -> None:
    """No agent has the episodes that a cancelled call began, so they must not be awaited."""
    results = result if isinstance(result, list) else [result]
    episodes = [each for each in results if isinstance(each, RemoteEpisode)]
    for episode in episodes:
        episode.served = False
    client.abandon(episodes)


class AsyncClient:
    """It takes the arguments of `Client`. Its methods are awaited, and `playing` is for `async with`."""

    def __init__(self, url: str | list[str], **options: Any) -> None:
        self._client = Client(url, **options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    close = _awaited(Client.close)
    start_episode = _awaited(Client.start_episode)
    start_group = _awaited(Client.start_group)
    prompt = _awaited(Client.prompt)
    task_skills = _awaited(Client.task_skills)
    step_skills = _awaited(Client.step_skills)
    chosen_skills = _awaited(Client.chosen_skills)
    record = _awaited(Client.record)
    abandon = _awaited(Client.abandon)
    report = _awaited(Client.report)
    propose = _awaited(Client.propose)
    skills = _awaited(Client.skills)
    close_step = _awaited(Client.close_step)

    @asynccontextmanager
    async def playing(self, episode: RemoteEpisode) -> AsyncIterator[RemoteEpisode]:
        try:
            yield episode
        except BaseException:
            await self.abandon([episode], "raised")
            raise
        if episode.outcome or not episode.served:
            await self.abandon([episode])
