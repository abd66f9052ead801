"""Where rows come from: files, or the objects of a program, such as those of the `datasets` library."""

import re
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from ledger import LedgerError
from ledger.common.loading import resolve
from ledger.common.validation import expanded
from trainer.environments.tables import MAX_RECORDS, Cells, cells_of, check_size, records, splits_in

SplitSource = tuple[Path, ...] | Iterable[Mapping[str, Any]]
"""One split's files, or its rows."""


def sources_of(data: Any) -> dict[str, SplitSource]:
    """By split. What is not divided into splits is "train"."""
    data = _imported(data)
    if isinstance(data, str | PathLike) and (folder := expanded(data)).is_dir():
        if not (files := splits_in(folder)):
            raise LedgerError(f"{folder} has no file such as train.jsonl, train.csv or train.parquet.")
        return {split: tuple(each) for split, each in files.items()}
    splits = data if isinstance(data, Mapping) else {"train": data}
    return {str(split): _source(_imported(each)) for split, each in splits.items()}


def is_files(source: SplitSource) -> bool:
    return isinstance(source, tuple) and all(isinstance(each, Path) for each in source)


def version_of(data: Any) -> object:
    """It changes when a file that `data` names does, and costs no reading."""
    if isinstance(data, Mapping):
        return [(split, version_of(each)) for split, each in data.items()]
    if not isinstance(data, str | PathLike):
        return id(data)
    path = expanded(data).absolute()
    files = [file for each in splits_in(path).values() for file in each] if path.is_dir() else [path]
    return [str(path), *((file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists())]


def rows_of(split: str, source: SplitSource) -> Iterator[tuple[str, Cells]]:
    """Each with its place, for messages."""
    for number, row in enumerate(source, 1):
        if isinstance(row, Path):
            unit = "row" if row.suffix.lower() in (".parquet", ".json") else "line"
            yield from ((f"{row}, {unit} {line}", record) for line, record in records(row))
            continue
        place = f"The split {split!r}, row {number}"
        if number > MAX_RECORDS:
            raise LedgerError(f"{place}: the split is over the limit of {MAX_RECORDS:,} rows.")
        yield place, cells_of(row, place)


def _imported(data: Any) -> Any:
    if isinstance(data, str) and re.fullmatch(r"[\w.]+:[\w.]+", data):
        data = resolve("data set", data)
    return data() if callable(data) else data


def _source(data: Any) -> SplitSource:
    if isinstance(data, str | PathLike):
        check_size(file := expanded(data))
        return (file,)
    if isinstance(data, Mapping) or not isinstance(data, Iterable):
        raise LedgerError(
            f"environment.options.data must give a file or rows for a split, not {type(data).__name__}."
        )
    rows: SplitSource = data
    return rows
