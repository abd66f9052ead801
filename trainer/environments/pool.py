"""Plays a batch of episodes side by side, in this process or in workers."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from ledger import Halted, LedgerError
from trainer.environments.host import Call, Fault, Host
from trainer.environments.workers import Worker, answer_in_parallel, stop
from trainer.types import Opening, Task, Transition


class _Slot(NamedTuple):
    task: Task
    worker: int
    seat: int


class EnvironmentPool:
    """`environment` is a "module:callable", called with `options` once for each live episode.

    A worker is replaced between batches once it has played `episodes_per_worker` episodes, which
    returns whatever its environments leaked. With no workers, episodes are played in this process.
    """

    def __init__(
        self, environment: str, options: Mapping[str, Any], workers: int, episodes_per_worker: int = 256
    ) -> None:
        if workers < 0:
            raise LedgerError(f"The number of environment workers cannot be negative, and is {workers}.")
        self._environment = environment
        self._options = options
        self._size = workers
        self._episodes_per_worker = episodes_per_worker
        self._local = Host(environment, options)
        self._workers: dict[int, Worker] = {}
        self._played: Counter[int] = Counter()
        self._slots: list[_Slot] = []

    def __enter__(self) -> Self:
        self._ask(Call(0, "build"))
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._slots = []
        self._local.close()
        self._retire(list(self._workers))

    def tasks(self, split: str) -> Sequence[Task]:
        tasks: list[Task] = self._ask(Call(0, "tasks", split))
        return tasks

    def reset(self, tasks: Sequence[Task]) -> list[Opening]:
        """Abandon any live episodes and start one for each task. Slot i plays `tasks[i]`."""
        self._retire([index for index in self._workers if self._played[index] >= self._episodes_per_worker])
        self._slots = []
        seated: Counter[int] = Counter()
        for slot, task in enumerate(tasks):
            worker = slot * self._size // len(tasks)  # Neighbours share a worker, as they share a task.
            self._slots.append(_Slot(task, worker, seated[worker]))
            seated[worker] += 1
        self._played += seated
        calls = {slot: Call(seat, "reset", task) for slot, (task, _, seat) in enumerate(self._slots)}
        return list(self._play(calls).values())

    def step(self, replies: Mapping[int, str]) -> dict[int, Transition]:
        """Take one turn in each slot that has a reply."""
        return self._play({slot: Call(self._slots[slot].seat, "step", replies[slot]) for slot in replies})

    def _ask(self, call: Call) -> Any:
        answer = self._answer({0: {0: call}})[0]
        if isinstance(answer, Fault):
            self.close()
            raise LedgerError(
                answer.cause
                if self._environment in answer.cause
                else f"The environment {self._environment!r} is unusable. {answer.cause}"
            )
        return answer

    def _play(self, calls: Mapping[int, Call]) -> dict[int, Any]:
        work: defaultdict[int, dict[int, Call]] = defaultdict(dict)
        for slot, call in calls.items():
            work[self._slots[slot].worker][slot] = call
        answers = self._answer(work)
        for slot, answer in answers.items():
            if isinstance(answer, Fault):
                task = self._slots[slot].task
                self.close()
                raise Halted(
                    f"The environment {self._environment!r} failed to {calls[slot].method} "
                    f"the task {task.id!r}. {answer.cause}"
                )
        return {slot: answers[slot] for slot in calls}

    def _answer(self, work: Mapping[int, Mapping[int, Call]]) -> dict[int, Any]:
        if not self._size:
            return self._local.answer_all(work.get(0, {}))
        try:
            for index in work.keys() - self._workers.keys():
                self._workers[index] = Worker(self._environment, self._options)
            return answer_in_parallel({self._workers[index]: calls for index, calls in work.items()})
        except BaseException as error:
            self.close()  # Unread answers would otherwise be taken for those of the next call.
            if isinstance(error, OSError):
                raise Halted(f"Cannot start an environment worker. {error}") from error
            raise

    def _retire(self, indices: Sequence[int]) -> None:
        for index in indices:
            del self._played[index]
        stop([self._workers.pop(index) for index in indices])
