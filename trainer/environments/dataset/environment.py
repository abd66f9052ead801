"""The episode: call tools as often as the turns allow, if there are any, and then reply once."""

from typing import Any

from pydantic import JsonValue

from ledger.common.validation import validated
from trainer.environments.dataset.examples import open_examples
from trainer.environments.dataset.options import DatasetOptions
from trainer.environments.dataset.reward import Reward
from trainer.environments.dataset.tools import Tools
from trainer.models.prompts import paragraphs
from trainer.models.tool_calls import ToolCall, after_reasoning, tool_calls, with_calls
from trainer.types import Observation, Opening, Task, Transition


class DatasetEnvironment:
    def __init__(self, **options: object) -> None:
        self._options = validated(DatasetOptions, options, "environment.options")
        self._examples = open_examples(self._options)
        self._reward, self._tools = Reward(self._options), Tools(self._options.tools)
        if self._options.choices:
            self.legal_replies = self._choices

    def tasks(self, split: str) -> list[Task]:
        """One row of each shape is tried, so that a mistake shows before any training."""
        examples = self._examples.of(split).values()
        for example in {tuple(each.row): each for each in examples}.values():
            self._reward.check(example)
            self._examples.choices(example)
        return [each.task for each in examples]

    def notes(self, split: str) -> dict[str, JsonValue]:
        return {"digest": self._examples.digest(split)}

    def reset(self, task: Task) -> Opening:
        self._example = self._examples[task.id]
        self._completion: list[dict[str, Any]] = []
        *earlier, prompt = self._example.messages
        own = earlier.pop(0).content if earlier and earlier[0].role == "system" else ""
        system = paragraphs(self._options.system, own)
        return Opening("", prompt.content, system=system, messages=tuple(earlier), tools=self._tools.schemas)

    def step(self, reply: str) -> Transition:
        try:
            calls = tool_calls(reply) if self._tools.schemas else []
        except ValueError as error:
            self._completion.append({"role": "assistant", "content": reply})
            return Transition("(no action)", Observation(str(error)), valid=False)
        return self._call(calls) if calls else self._answer(reply)

    def _choices(self) -> list[str]:
        return self._examples.choices(self._example)

    def _call(self, calls: list[ToolCall]) -> Transition:
        made, results = [each.model_dump() for each in calls], list(map(self._tools.answer, calls))
        requests = [{"type": "function", "function": each} for each in made]
        self._completion.append({"role": "assistant", "content": "", "tool_calls": requests})
        self._completion += (
            {"role": "tool", "name": call.name, "content": result}
            for call, result in zip(calls, results, strict=True)
        )
        is_known = all(each.name in self._tools for each in calls)
        seen = Observation("\n".join(results), tool=calls[0].name if is_known else "")
        return Transition(with_calls("", made), seen, valid=is_known, metrics={"tool_calls": len(calls)})

    def _answer(self, reply: str) -> Transition:
        """The last observation is the same for a win and a loss, so no answer can leak into a skill."""
        score, success = self._reward(
            self._example, [*self._completion, {"role": "assistant", "content": reply}]
        )
        action = after_reasoning(reply).strip()
        is_valid = not self._options.choices or action in self._choices()
        return Transition(action, Observation("You have replied."), is_valid, True, success, score)
