"""Environments for live episodes, in this process or in workers. Calls return at once, with a future."""

import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import Any, Self

from pydantic import JsonValue

from ledger import Halted, LedgerError
from trainer.config.environment import EnvironmentConfig
from trainer.environments.cluster import ray_cluster
from trainer.environments.host import Fault, Host, HostCall, HostMethod, OptionalMethod
from trainer.environments.workers import ProcessWorker, Worker, WorkerLost
from trainer.runtime.threads import completed
from trainer.types import Opening, Task

_UNTIMED: tuple[HostMethod, ...] = ("build", "has", "tasks", "notes")
"""These may index a corpus, or the like."""


class EnvironmentFault(Exception):
    """An episode was lost to its environment. It is `blameless` if it only shared a worker that was lost."""

    def __init__(self, cause: str, blameless: bool = False) -> None:
        super().__init__(cause)
        self.blameless = blameless


class _HostClient:
    """The pool's side of one host. `taken` has the slots of its live episodes."""

    def __init__(self) -> None:
        self.taken: set[int] = set()
        self.played = 0
        self.lost: str | None = None

    def ask(self, call: HostCall) -> Future[Any]:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class _InProcess(_HostClient):
    def __init__(self, host: Host) -> None:
        super().__init__()
        self._host = host

    def ask(self, call: HostCall) -> Future[Any]:
        answer = self._host.answer(call)
        return completed(EnvironmentFault(answer.cause) if isinstance(answer, Fault) else answer)

    def close(self) -> None:
        self._host.close()


class _InWorker(_HostClient):
    """A worker answers its calls in order, while the caller goes on."""

    def __init__(self, worker: Worker, timeout: float) -> None:
        super().__init__()
        self._worker, self._timeout, self._queue = worker, timeout, ThreadPoolExecutor(1)

    def ask(self, call: HostCall) -> Future[Any]:
        return self._queue.submit(self._answer, call)

    def close(self) -> None:
        self.lost = self.lost or "Its worker was stopped."
        self._worker.end()
        self._queue.shutdown()

    def _answer(self, call: HostCall) -> Any:
        if self.lost:
            raise EnvironmentFault(self.lost, blameless=True)
        try:
            if call.method == "reset":
                _unless_fault(self._worker.answer(HostCall(call.slot, "build"), None))
            return _unless_fault(
                self._worker.answer(call, None if call.method in _UNTIMED else self._timeout)
            )
        except WorkerLost as error:
            self.lost = str(error)
            self._worker.end()
            raise EnvironmentFault(self.lost) from None


def _unless_fault(answer: Any) -> Any:
    if isinstance(answer, Fault):
        raise EnvironmentFault(answer.cause)
    return answer


class EnvironmentHandle:
    """One live episode. A future of it fails with `EnvironmentFault`."""

    def __init__(self, host: _HostClient, task: Task, seed: int) -> None:
        self._host, self._slot = host, next(number for number in count() if number not in host.taken)
        host.taken.add(self._slot)
        host.played += 1
        self.opening: Future[Opening] = self.ask("reset", (task, seed))

    def ask(self, method: HostMethod, argument: Any = None) -> Future[Any]:
        return self._host.ask(HostCall(self._slot, method, argument))

    def release(self) -> None:
        self._host.taken.discard(self._slot)


class EnvironmentPool:
    """A worker that is lost is replaced. So is one that has played `episodes_per_worker` episodes, once
    they are over, which returns whatever its environments leaked.
    """

    def __init__(self, config: EnvironmentConfig, episodes_per_worker: int = 256) -> None:
        self._config, self._path = config, config.import_path
        self._lifetime = episodes_per_worker if config.workers else math.inf
        self._new_worker: Callable[[], Worker] = partial(ProcessWorker, self._path, config.options)
        self._hosts: list[_HostClient] = []
        self._cluster = ExitStack()

    def __enter__(self) -> Self:
        try:
            if self._config.ray:
                self._cluster.enter_context(ray_cluster(self._config.ray))
                from trainer.environments.actors import ActorWorker

                self._new_worker = partial(ActorWorker, self._path, self._config.options)
            self._ask("build")
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._retire(self._hosts)
        self._cluster.close()

    def tasks(self, split: str) -> Sequence[Task]:
        tasks: list[Task] = self._ask("tasks", split)
        if not tasks:
            raise LedgerError(f"The environment has no tasks in the split {split!r}.")
        if len({task.id for task in tasks}) < len(tasks):
            raise LedgerError(f"The environment's split {split!r} has two tasks with one id.")
        return tasks

    def has(self, method: OptionalMethod) -> bool:
        return bool(self._ask("has", method))

    def require(self, method: OptionalMethod, purpose: str) -> None:
        if not self.has(method):
            raise LedgerError(
                f"The environment {self._config.name!r} lacks the method {method}, which {purpose} needs."
            )

    def notes(self, splits: Iterable[str]) -> dict[str, JsonValue]:
        """What a result depends on that the config does not say, as the ledger records it."""
        given = {split: self._ask("notes", split) for split in splits} if self.has("notes") else {}
        return {f"splits.{split}.{name}": note for split in given for name, note in given[split].items()}

    def open(self, tasks: Sequence[Task], seeds: Sequence[int] = ()) -> list[EnvironmentHandle]:
        """Start an episode of each task. Neighbours share a worker, as they tend to share a task."""
        self._retire([host for host in self._hosts if not (self._is_fresh(host) or host.taken)])
        share = math.ceil(len(tasks) / max(self._config.workers, 1)) or 1
        episodes = list(zip(tasks, seeds or range(len(tasks)), strict=True))
        handles: list[EnvironmentHandle] = []
        for start in range(0, len(tasks), share):
            host = self._emptiest()
            handles += [EnvironmentHandle(host, *each) for each in episodes[start : start + share]]
        return handles

    def _is_fresh(self, host: _HostClient) -> bool:
        return not host.lost and host.played < self._lifetime

    def _emptiest(self) -> _HostClient:
        fresh = list(filter(self._is_fresh, self._hosts))
        if len(fresh) < max(self._config.workers, 1) and all(host.taken for host in fresh):
            self._hosts.append(self._new_host())
            return self._hosts[-1]
        return min(fresh, key=lambda host: len(host.taken))

    def _new_host(self) -> _HostClient:
        if not self._config.workers:
            return _InProcess(Host(self._path, self._config.options))
        try:
            return _InWorker(self._new_worker(), self._config.timeout)
        except OSError as error:
            raise Halted(f"Cannot start an environment worker. {error}") from error

    def _ask(self, method: HostMethod, argument: Any = None) -> Any:
        host = self._emptiest()
        try:
            return host.ask(HostCall(max(host.taken, default=-1) + 1, method, argument)).result()
        except EnvironmentFault as fault:
            cause = str(fault)
        raise LedgerError(
            cause if self._path in cause else f"The environment {self._path!r} is unusable. {cause}"
        )

    def _retire(self, hosts: Sequence[_HostClient]) -> None:
        self._hosts = [host for host in self._hosts if host not in hosts]
        with ThreadPoolExecutor(len(hosts) or 1) as closers:  # each may take its grace period
            list((closers.map if self._config.workers else map)(lambda host: host.close(), hosts))
