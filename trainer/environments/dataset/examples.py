"""A data set's rows as tasks. Each split is read once in a process, when it is first needed."""

import json
import math
import unicodedata
from collections.abc import Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter, ValidationError

from ledger import LedgerError, keyed_uniform
from ledger.common.loading import describe
from ledger.errors import suggestion
from trainer.environments.dataset.options import COLUMN, RowOptions
from trainer.environments.dataset.sources import is_files, rows_of, sources_of, version_of
from trainer.environments.tables import is_quoted_list
from trainer.types import Message, Task

TRAIN, HELD_OUT, ONE_FAMILY = "train", "validation", "dataset"
MAX_CHOICES = 10_000
_MESSAGES = TypeAdapter(tuple[Message, ...])


class DatasetRow(dict[str, Any]):
    """The case of a column's name makes no difference."""

    def __missing__(self, column: str) -> Any:
        if column in self:
            return self[column.lower()]
        raise KeyError(column)

    def __contains__(self, column: object) -> bool:
        return super().__contains__(column) or super().__contains__(str(column).lower())

    def get(self, column: str, default: Any = None) -> Any:
        return self[column] if column in self else default  # noqa: SIM401 (this is `get`)

    def filled(self, column: str) -> Any:
        if column not in self:
            raise ValueError(
                f"there is no column {column!r}, only {', '.join(self)[:300]}.{suggestion(column, self)}"
            )
        cell = self[column]
        if isinstance(cell, np.ndarray):  # as pandas gives a list
            cell = cell.tolist()
        if cell in (None, "", []) or (isinstance(cell, float) and math.isnan(cell)):  # NaN is pandas' None
            raise ValueError(f"{column} is empty.")
        return cell


class DatasetExample(NamedTuple):
    """`messages` end with the user's prompt. `is_chat` is whether the row gave them as messages."""

    task: Task
    messages: tuple[Message, ...]
    is_chat: bool
    row: DatasetRow


class Examples:
    """A task's id is SPLIT/ID."""

    def __init__(self, options: RowOptions) -> None:
        self._options, self._sources = options, sources_of(options.data)
        self._read: dict[str, dict[str, DatasetExample]] = {}
        if options.held_out and (HELD_OUT in self._sources or TRAIN not in self._sources):
            raise LedgerError(
                f"environment.options.held_out makes the split {HELD_OUT!r} out of {TRAIN!r}, so the data "
                f"must have the second and not the first. It has {', '.join(self._sources)}."
            )
        self.splits = [*self._sources, *[HELD_OUT] * bool(options.held_out)]

    def of(self, split: str) -> Mapping[str, DatasetExample]:
        if split not in self.splits:
            hint = (
                " Set environment.options.held_out." if split == HELD_OUT else suggestion(split, self.splits)
            )
            raise LedgerError(f"The data has no split {split!r}; it has {', '.join(self.splits)}.{hint}")
        if split not in self._read:
            self._read |= self._from(split if split in self._sources else TRAIN)
        return self._read[split]

    def __getitem__(self, task: str) -> DatasetExample:
        for split in self.splits:
            if task.startswith(f"{split}/") and task in self.of(split):
                return self.of(split)[task]
        raise LedgerError(
            f"The data has no task {task!r}. Has it changed? If it is shuffled or split at random, give that "
            "a seed, as every process must get the same rows."
        )

    def digest(self, split: str) -> str:
        return _digest([(name, example.row) for name, example in self.of(split).items()])

    def choices(self, example: DatasetExample) -> list[str]:
        """Those of the options, or the row's own list, or else the column's values in training."""
        if not isinstance(column := self._options.choices, str):
            return column or []
        cell = example.row.filled(column)
        return list(map(str, cell)) if isinstance(cell, list | tuple) else self._labels

    @cached_property
    def _labels(self) -> list[str]:
        column = str(self._options.choices)
        splits = [TRAIN] if TRAIN in self.splits else self.splits
        labels = sorted({str(each.row[column]) for split in splits for each in self.of(split).values()})
        if len(labels) > MAX_CHOICES:
            raise LedgerError(f"The column {column!r} is over the limit of {MAX_CHOICES:,} choices.")
        spellings: dict[str, str] = {}
        for label in labels:
            plain = unicodedata.normalize("NFKC", label).casefold().strip(" .")
            if (other := spellings.setdefault(plain, label)) != label:
                raise LedgerError(
                    f"The column {column!r} has both {other!a} and {label!a}. Use one spelling, or if they "
                    "differ, list environment.options.choices."
                )
        return labels

    def _from(self, source: str) -> dict[str, dict[str, DatasetExample]]:
        """The splits that come of one source. Rows with one prompt are held out together or not at all."""
        options = self._options
        share = options.held_out if source == TRAIN else 0
        made: dict[str, dict[str, DatasetExample]] = {source: {}} | ({HELD_OUT: {}} if share else {})
        wanted = {column: set(map(str, values)) for column, values in options.only.items()}
        unseen = {(column, value) for column in wanted for value in wanted[column]}
        for number, (place, cells) in enumerate(rows_of(source, self._sources[source]), 1):
            row = DatasetRow(cells)
            try:
                found = {column: str(row.filled(column)) for column in wanted}
                unseen -= found.items()
                if any(found[column] not in wanted[column] for column in wanted):
                    continue
                messages, is_chat = _messages(row, options.prompt)
                asked = _without_wording(row, options.prompt, messages)
                split = HELD_OUT if share and keyed_uniform(0, asked) < share else source
                # Each process makes an object anew. If it shuffles, a number alone would mean another row.
                name = str(number) if is_files(self._sources[source]) else f"{number}-{_digest(asked)[:6]}"
                task = self._task(row, split, name)
                if task.id in made[split]:
                    raise ValueError(f"the id {row[str(options.id)]!r} is already used.")
            except ValidationError as error:
                raise LedgerError(f"{place}: {describe(error)}") from None
            except ValueError as error:
                raise LedgerError(f"{place}: {error}") from None
            made[split][task.id] = DatasetExample(task, messages, is_chat, row)
        if unseen and source == TRAIN:
            raise LedgerError(
                "environment.options.only: no row to train on has the {} {!r}.".format(*min(unseen))
            )
        return made

    def _task(self, row: DatasetRow, split: str, name: str) -> Task:
        options = self._options
        if isinstance(options.choices, str) and is_quoted_list(row.filled(options.choices)):
            raise ValueError(
                f"{options.choices} is a list inside a string. Give each row's choices as a list, "
                "in JSON Lines or Parquet."
            )
        family = str(row.filled(options.family)) if options.family else ONE_FAMILY
        return Task(id=f"{split}/{row.filled(options.id) if options.id else name}", family=family)


def _messages(row: DatasetRow, prompt: str) -> tuple[tuple[Message, ...], bool]:
    """`prompt` is a column, or a text with columns in braces."""
    given = (
        COLUMN.sub(lambda found: str(row.filled(found[1])), prompt) if "{" in prompt else row.filled(prompt)
    )
    if isinstance(given, str | int | float):
        return (Message("user", str(given)),), False
    try:
        messages = _MESSAGES.validate_python(given)
    except ValidationError:
        raise ValueError(
            f"{prompt} must be text, or a list of messages that each have text as content and the role "
            "system, user or assistant."
        ) from None
    if messages[-1].role != "user":
        raise ValueError(
            f"the last message of {prompt} must be the user's. Keep the answer in another column."
        )
    return messages, True


def _without_wording(row: DatasetRow, prompt: str, messages: tuple[Message, ...]) -> str:
    """What the row puts into its prompt, so that a reworded template holds out the same rows."""
    columns = sorted(set(COLUMN.findall(prompt.lower())))
    return "\n".join(str(row[column]) for column in columns) or messages[-1].content


def _digest(data: object) -> str:
    return sha256(json.dumps(data, default=lambda cell: type(cell).__name__).encode()).hexdigest()[:16]


_latest: dict[str, Examples] = {}


def open_examples(options: RowOptions) -> Examples:
    """A process has an environment for each live episode, and they share the rows."""
    settings = options.model_dump(include=RowOptions.model_fields.keys() - {"data"})
    key = repr([settings, version_of(options.data)])
    if key not in _latest:
        _latest.clear()
        _latest[key] = Examples(options)
    return _latest[key]
