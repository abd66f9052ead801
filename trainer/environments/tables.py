"""The user's tasks in files: JSON Lines, JSON, CSV or Parquet, and one or more of them for each split."""

import csv
import json
import re
from codecs import BOM_UTF8
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from ledger import LedgerError
from ledger.common import jsonl, parquet
from ledger.common.text import counted

MAX_FILE_BYTES = 4 * 10**9
MAX_RECORDS = 1_000_000
_SEPARATORS = ",\t;|"
_QUOTED_LIST = re.compile(r"""\[ ?["'].*["'] ?\]""")
_SPLIT_FILE = re.compile(
    r"(?P<split>[^.].*?)(?P<shard>-\d{5}-of-\d{5}[\w-]*)?\.(?:parquet|(?:jsonl?|ndjson|csv|tsv)(?:\.gz)?)",
    re.IGNORECASE,
)

Cells = dict[str, Any]


def splits_in(folder: Path) -> dict[str, list[Path]]:
    """A file is named after its split, as train.csv or train-00000-of-00002.parquet."""
    found = defaultdict(list)
    for file in sorted(folder.glob("*")):
        if name := _SPLIT_FILE.fullmatch(file.name):
            found[name["split"]].append(file)
            if len(found[name["split"]]) > 1 and not name["shard"]:
                names = " and ".join(each.name for each in found[name["split"]])
                raise LedgerError(f"{folder} has {names} for one split. Name each split's file in a table.")
    return dict(found)


def check_size(file: Path) -> None:
    jsonl.require_file(file)
    if file.stat().st_size > MAX_FILE_BYTES:
        raise LedgerError(f"{file} is over the limit of {MAX_FILE_BYTES:,} bytes.")


def records(file: Path) -> Iterator[tuple[int, Cells]]:
    """Each with its line or row, and its keys in lower case."""
    check_size(file)
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    readers = {".parquet": parquet.objects, ".csv": _csv, ".tsv": _csv, ".json": _json}
    count = 0
    for count, (line, record) in enumerate(readers.get(suffix, jsonl.objects)(file), 1):
        if count > MAX_RECORDS:
            raise jsonl.line_error(file, line, f"the file is over the limit of {MAX_RECORDS:,} records.")
        yield line, record
    if not count:
        raise LedgerError(f"{file} holds no records.")


def cells_of(row: object, place: str) -> Cells:
    """With its keys in lower case."""
    if not isinstance(row, Mapping):
        raise LedgerError(f"{place}: a row must be a dictionary, not {type(row).__name__}.")
    try:
        return jsonl.unique([(str(key).strip().lower(), cell) for key, cell in row.items()])
    except ValueError as error:
        raise LedgerError(f"{place}: {error}.") from None


def is_quoted_list(cell: object) -> bool:
    """Whether it is a list of strings that was saved as one string, as it is in a CSV file."""
    return isinstance(cell, str) and bool(_QUOTED_LIST.fullmatch(cell.strip()))


def _json(file: Path) -> Iterator[tuple[int, Cells]]:
    """One array of objects, or JSON Lines, which the `datasets` library also saves under this name."""
    with file.open("rb") as stream:
        is_array = stream.read(4096).removeprefix(BOM_UTF8).lstrip().startswith(b"[")
    if not is_array:
        yield from jsonl.objects(file)
        return
    try:
        rows = json.loads(file.read_bytes(), object_pairs_hook=jsonl.unique)
    except (ValueError, RecursionError) as error:
        raise LedgerError(f"{file} is not valid JSON: {error}.") from None
    for number, row in enumerate(rows, 1):
        yield number, cells_of(row, f"{file}, row {number}")


def _csv(file: Path) -> Iterator[tuple[int, Cells]]:
    """Cells stay text: "007" and "None" may be answers."""
    numbered = jsonl.lines(file)
    first, header = next(((number, line) for number, line in numbered if line.strip()), (1, ""))
    csv.field_size_limit(max(csv.field_size_limit(), jsonl.MAX_LINE_LENGTH))
    lines, separator = chain([header], (line for _, line in numbered)), max(_SEPARATORS, key=header.count)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), first
    try:
        columns = [cell.strip().lower() for cell in next(reader)]
        jsonl.unique([(name, None) for name in columns if name])
        width, start = (
            max((at for at, name in enumerate(columns, 1) if name), default=0),
            first + reader.line_num,
        )
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and [cell.lower() for cell in cells] != columns:  # joined files repeat the header
                if len(cells) < width or any(cells[width:]):
                    expected = f"the header on line {first} has {counted(width, 'cell')}"
                    raise ValueError(f"{expected}, and this row has {len(cells)}")
                yield start, {name: cell for name, cell in zip(columns, cells, strict=False) if name}
            start = first + reader.line_num
    except (csv.Error, ValueError) as error:
        raise jsonl.line_error(file, start, f"{error}.") from None
