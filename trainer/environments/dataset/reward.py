"""The user's reward function, which is given what its parameters name. TRL's work as they are."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from inspect import Parameter, isawaitable, signature
from typing import Any, SupportsFloat

from ledger import LedgerError
from ledger.common.loading import resolve
from ledger.errors import suggestion
from trainer.environments.dataset.examples import DatasetExample
from trainer.environments.dataset.options import DatasetOptions

Completion = Sequence[dict[str, Any]]


def function_of(kind: str, given: str | Callable[..., Any]) -> Callable[..., Any]:
    function: Callable[..., Any] = resolve(kind, given) if isinstance(given, str) else given
    if not callable(function):
        raise LedgerError(f"The {kind} {given!r} is not a function.")
    return function


def result_of(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """It may be a coroutine function."""
    if not isawaitable(result := function(**arguments)):
        return result
    import asyncio

    return asyncio.run(asyncio.wait_for(result, None))


class Reward:
    def __init__(self, options: DatasetOptions) -> None:
        self._function, self._options = function_of("reward function", options.reward), options
        parameters = signature(self._function).parameters.values()
        self._takes_any = any(each.kind is Parameter.VAR_KEYWORD for each in parameters)
        self._named = [
            each for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        ]
        names = [each.name.lower() for each in self._named]
        self._takes_lists = "completions" in names
        if not self._takes_lists and "reply" not in names:  # a column such as "response" would pass for it
            raise LedgerError(
                f"The reward function takes {', '.join(names) or 'nothing'}, so it is not given what the "
                "policy wrote. Name that parameter reply, or completions for TRL's lists."
            )

    def check(self, example: DatasetExample) -> None:
        """That it asks for nothing that the row lacks."""
        self._arguments(example, [{"role": "assistant", "content": ""}])

    def __call__(self, example: DatasetExample, completion: Completion) -> tuple[float, bool]:
        """The score from 0 to 1, and whether it is a success. `completion` follows the prompt."""
        reward = result_of(self._function, self._arguments(example, completion))
        if self._takes_lists and hasattr(reward, "__len__") and len(reward) == 1:
            [reward] = reward
        if not isinstance(reward, SupportsFloat):
            expected = "a list of one number for each completion" if self._takes_lists else "a number"
            raise LedgerError(f"The reward function returned {type(reward).__name__}, not {expected}.")
        value, (lowest, highest) = float(reward), self._options.reward_range
        if not lowest <= value <= highest:
            raise LedgerError(
                f"The reward function returned {value:g}, and environment.options.reward_range is "
                f"[{lowest:g}, {highest:g}]. Set that to the lowest and the highest reward."
            )
        enough = highest if self._options.success_at is None else self._options.success_at
        return (value - lowest) / (highest - lowest), value >= enough

    def _arguments(self, example: DatasetExample, completion: Completion) -> dict[str, Any]:
        row, reply = deepcopy(example.row), completion[-1]["content"]
        chat = [{"role": each.role, "content": each.content} for each in example.messages]
        prompt = chat if example.is_chat else chat[-1]["content"]
        if self._takes_lists:
            whole = list(completion) if example.is_chat or self._options.tools else reply
            offered: dict[str, Any] = {column: [cell] for column, cell in row.items()}
            offered |= {"prompts": [prompt], "completions": [whole]}
        else:
            offered = row | {"row": row, "prompt": prompt, "reply": reply}
        arguments = {
            each.name: offered[each.name.lower()] for each in self._named if each.name.lower() in offered
        }
        for each in self._named:
            if each.name not in arguments and each.default is each.empty:
                raise LedgerError(
                    f"The reward function takes {each.name!r}, and the task {example.task.id} has only "
                    f"{', '.join(offered)[:300]}.{suggestion(each.name, offered)}"
                )
        return offered | arguments if self._takes_any else arguments
