"""A trial's tasks, from JSON Lines or CSV."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from ledger.banks.entries import read_text
from ledger.common import jsonl
from ledger.core.events import Name
from ledger.errors import LedgerError
from ledger.guards.credentials import require_no_credential

MAX_TASKS, MAX_BYTES = 100_000, 200_000_000
_SEPARATORS, _TITLE_ROWS = ",;\t|", 10

_Rows = Iterator[tuple[int, dict[str, Any]]]


class TrialTask(BaseModel):
    """A run's working folder starts from a copy of `files`. Any other key is kept for the grader."""

    model_config = ConfigDict(frozen=True, extra="allow", coerce_numbers_to_str=True)

    id: Name
    prompt: str = Field(pattern=r"\S")
    family: Name | None = None
    files: Path | None = None


def read_tasks(path: Path) -> list[TrialTask]:
    try:
        text = "{" if path.suffix.lower() == ".gz" else read_text(path, MAX_BYTES)
    except ValueError as error:
        raise LedgerError(f"Cannot read {path}: {error}.") from None
    is_json = text.lstrip().startswith(("{", "[")) or "json" in path.suffix.lower()
    tasks: list[TrialTask] = []
    lines: dict[str, int] = {}
    for line, fields in jsonl.objects(path) if is_json else _csv_rows(path, text):
        task = _task(fields, path, line)
        if (first := lines.setdefault(task.id, line)) != line:
            raise jsonl.line_error(path, line, f"the id {task.id!r} was already used in line {first}.")
        if len(tasks) == MAX_TASKS:
            raise LedgerError(f"{path} is over the limit of {MAX_TASKS:,} tasks.")
        tasks.append(task)
    if not tasks:
        raise LedgerError(f"{path} holds no tasks. Each needs an id and a prompt.")
    require_no_credential(str(path), *lines, *{each.family for each in tasks})
    return tasks


def _task(fields: dict[str, Any], path: Path, line: int) -> TrialTask:
    if isinstance(prompt := fields.get("prompt"), str) and prompt.isspace():
        raise jsonl.line_error(path, line, "the prompt is empty.")
    task = jsonl.record(TrialTask, fields, path, line)
    try:
        task.model_dump_json()
    except ValueError:
        raise jsonl.line_error(path, line, "a text holds half a character, such as \\ud83d alone.") from None
    if task.files and not os.path.exists(path.parent / task.files):  # noqa: PTH110, as it never raises
        raise jsonl.line_error(path, line, f"files: there is no {path.parent / task.files}.")
    return task.model_copy(update={"files": task.files and (path.parent / task.files).resolve()})


def _csv_rows(path: Path, text: str) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), jsonl.MAX_LINE_LENGTH))
    if not (found := _header(path, text)):
        if text.strip():
            raise LedgerError(f"{path} is neither JSON Lines nor CSV with the columns id and prompt.")
        return
    separator, line, header, rows = found
    if repeated := next((name for name in header if name and header.count(name) > 1), None):
        raise jsonl.line_error(path, line, f"the column {repeated[:80]!r} occurs twice.")
    for line, cells in rows:
        if any(each.strip() for each in cells[len(header) :]):
            cause = f"the row has more cells than there are columns. Quote a text that holds {separator!r}."
            raise jsonl.line_error(path, line, cause)
        yield line, {name: cell for name, cell in zip(header, cells, strict=False) if name}


def _header(path: Path, text: str) -> tuple[str, int, list[str], Iterator[tuple[int, list[str]]]] | None:
    """The separator that gives an early row a `prompt`, that row's line and names, and the rows below it."""
    for separator in _SEPARATORS:
        rows = _cells(path, text, separator)
        with suppress(LedgerError):
            for line, cells in islice(rows, _TITLE_ROWS + 1):
                if "prompt" in (names := [each.strip().lower() for each in cells]):
                    return separator, line, names, rows
    return None


def _cells(path: Path, text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not empty, with its line."""
    reader, line = (
        csv.reader(io.StringIO(text, newline=None), delimiter=separator, strict=True, skipinitialspace=True),
        1,
    )
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise jsonl.line_error(path, line, f"this is not CSV: {error}. Is a quote left open?") from None
