"""One episode at a time. The policy's code runs in one confined server, and another judges what it did."""

from functools import cache
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, validate_call

from ledger.common.validation import expanded
from trainer.environments.appworld.react import BUILT_IN_PROMPT, PromptTemplate, read_code
from trainer.environments.appworld.root import Root
from trainer.environments.appworld.sandbox import sandbox_command
from trainer.environments.appworld.server import SCRIPT, Runaway, Server
from trainer.types import Observation, Opening, Task, Transition

CUE = "Reason briefly, then give one block of code that starts with ```python and ends with ```."
READY = "The Python shell is ready. No code has run yet."
NO_CODE = "Nothing ran, because the reply has no ```python block."
RUNAWAY = "The code went on after its time limit, so the shell was ended and the task is lost."


_judge = cache(Server)
"""A process's episodes share one judge, as each server is large and slow to start."""
_PLAYED_WITH = ("specs.json", "dbs/*")


class AppWorld:
    @validate_call
    def __init__(
        self,
        *,
        root: Path | None = None,
        prompt: Path | None = None,
        max_output_bytes: Annotated[int, Field(ge=200)] = 12_000,
        code_seconds: PositiveInt = 100,
        answer_seconds: PositiveFloat = 400,
        episodes_per_server: PositiveInt = 100,
        confinement: Literal["bubblewrap", "none"] = "bubblewrap",
    ) -> None:
        self._root = Root(root)
        self._root.check()
        self._prompt = PromptTemplate(
            expanded(prompt) if prompt else self._root.official_prompt() or BUILT_IN_PROMPT
        )
        self._max_output_bytes, self._code_seconds = max_output_bytes, code_seconds
        sandbox = tuple(sandbox_command(self._root, SCRIPT)) if confinement == "bubblewrap" else ()
        settings = self._root.path, sandbox, code_seconds + answer_seconds, episodes_per_server
        self._server, self._judge = Server(*settings), _judge(*settings)

    def tasks(self, split: str) -> list[Task]:
        return self._root.tasks(split)

    def reset(self, task: Task) -> Opening:
        self._task_id, files = task.id, self._root.task_files(task.id, *_PLAYED_WITH)
        started = self._server.begin("start", task_id=task.id, files=files, code_seconds=self._code_seconds)
        return Opening(self._prompt.instructions(**started), started["goal"], Observation(READY, CUE))

    def step(self, reply: str) -> Transition:
        if not (code := read_code(reply)):
            return Transition("(no code)", Observation(NO_CODE, CUE), valid=False)
        action = f"```python\n{code}\n```"
        try:
            output, done = self._server.ask("execute", code=code, max_bytes=self._max_output_bytes)
        except Runaway:
            return Transition(action, Observation(RUNAWAY), done=True, success=False)
        return Transition(action, Observation(output, CUE), done=done, success=done and self.succeeded())

    def succeeded(self) -> bool:
        """Whether every test of the task passes. The rest of the evaluation reveals the answers."""
        changes = self._server.ask("changes")
        files = self._root.task_files(self._task_id, *_PLAYED_WITH, "ground_truth/*")
        return bool(self._judge.begin("judge", task_id=self._task_id, files=files, changes=changes))

    def close(self) -> None:
        self._server.stop()
        self._judge.stop()
