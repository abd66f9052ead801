"""The user's questions and passages, with the fields of FlashRAG and Search-R1.

Multiple-choice sets, whose answers are indices into a list, are not understood.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AliasChoices, BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from ledger import LedgerError
from ledger.common import jsonl
from ledger.core.events import Name
from ledger.errors import suggestion
from trainer.environments.search.text import one_line
from trainer.environments.tables import is_quoted_list, records, splits_in

MAX_QUESTION_LENGTH = 2_000
MAX_PASSAGE_LENGTH = 20_000
MAX_ANSWERS = 1_000

_Text = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: one_line(value) if isinstance(value, str) else value),
]
_Short = Annotated[_Text, Field(max_length=MAX_QUESTION_LENGTH)]


def _either(*keys: str, **rest: Any) -> Any:
    return Field(validation_alias=AliasChoices(*keys), **rest)


class _SearchRecord(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)


class QuestionRecord(_SearchRecord):
    question: _Short
    answers: list[_Short] = _either("golden_answers", "answers", "answer", max_length=MAX_ANSWERS)
    family: Name = _either("data_source", "dataset", "family", default="search")
    id: Name | None = None

    @field_validator("answers", mode="before")
    @classmethod
    def _as_written(cls, value: object) -> list[object]:
        """Refuses what would be read as an answer that no policy could give."""
        answers = value if isinstance(value, list) else [value]
        for answer in answers:
            if isinstance(answer, float | bool):
                raise ValueError(f"put the answer {answer} in quotes, as the policy should write it")
            if is_quoted_list(answer):
                raise ValueError("this is a list inside a string. Write it as a JSON list")
        if not (answers := [answer for answer in answers if str(answer).strip()]):
            raise ValueError("there is no answer")
        return answers


class PassageRecord(_SearchRecord):
    contents: _Text = _either("contents", "text", "content", max_length=MAX_PASSAGE_LENGTH)
    title: _Short | None = None


_R = TypeVar("_R", bound=_SearchRecord)


def _records(model: type[_R], file: Path) -> Iterator[tuple[int, _R]]:
    for line, fields in records(file):
        given = {key: value for key, value in fields.items() if value is not None}
        yield line, jsonl.record(model, given, file, line)


def read_passages(file: Path) -> list[str]:
    """The distinct passages, each as one line that starts with its title."""
    texts = (
        each.contents
        if not each.title or each.contents.lstrip('"').startswith(each.title)
        else f'"{each.title}" {each.contents}'
        for _, each in _records(PassageRecord, file)
    )
    return list(dict.fromkeys(texts))


class Questions:
    """A task's id is SPLIT/FAMILY/ID. A split is read when it is first needed."""

    def __init__(self, given: Path | Mapping[str, Path]) -> None:
        if isinstance(given, Path):
            self._files = splits_in(given)
        else:
            self._files = {split: [file] for split, file in given.items()}
        if not self._files:
            raise LedgerError(
                "environment.options.questions must be a folder of SPLIT.jsonl files or Parquet ones, or a "
                f'table such as {{ train = "nq.jsonl" }}, and {given} is neither.'
            )
        for split, files in self._files.items():
            if "/" in split:
                raise LedgerError(f"The name of the split {split!r} cannot hold a slash.")
            jsonl.require_file(files[0])

    def of(self, split: str) -> Mapping[str, QuestionRecord]:
        if split not in self._files:
            raise LedgerError(
                f"The questions have no split {split!r}; they have {', '.join(self._files)}."
                f"{suggestion(split, self._files)}"
            )
        return _read_split(split, *map(Path.absolute, self._files[split]))

    def __getitem__(self, task: str) -> QuestionRecord:
        split = task.partition("/")[0]
        if task not in (questions := self.of(split)):
            raise LedgerError(f"{self._files[split][0]} has no question {task!r}. Has the file changed?")
        return questions[task]


@cache
def _read_split(split: str, *files: Path) -> dict[str, QuestionRecord]:
    questions: dict[str, QuestionRecord] = {}
    families: dict[str, str] = {}
    found = ((file, *each) for file in files for each in _records(QuestionRecord, file))
    for file, line, question in found:
        family = question.family
        if (first := families.setdefault(family.casefold(), family)) != family:
            cause = f"the family {family!r} was written {first!r} before. Use one spelling."
            raise jsonl.line_error(file, line, cause)
        name = question.id or str(len(questions) + 1)
        if questions.setdefault(f"{split}/{family}/{name}", question) is not question:
            raise jsonl.line_error(file, line, f"the id {name!r} is already used in the family {family!r}.")
    return questions
