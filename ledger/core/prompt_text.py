"""Untrusted text in a prompt: as it was written, but unable to pass for a part of the prompt."""

import re
import unicodedata
from collections.abc import Iterator

_JOINERS = "\u200c\u200d"
_QUOTE = "  > "
_CONTROL_TOKEN = re.compile(
    r"""
    <\|(?:/?\w|"\|) | <\w+\|> | \[\|\w+\|\]
    | </?(?:
        s | unk | pad | bos | eos | eod | sep | cls | mask | sop | eop | </?SYS> | think
        | tool_(?:calls?|response) | arg_(?:key|value) | (?:start|end|beginning)_(?:of|function)_\w+
        | repo_?name | filename | file_sep | gh_stars | empty_output | image_soft_token | jupyter_\w+
        | fim[_-](?:prefix|middle|suffix|pad) | issue_(?:start|comment|closed)
        | (?:extra_id_|unused|reserved_|SPECIAL_)\d+ | (?:BOS|EOS|EOP|MASK)_TOKEN | (?:seed|minimax):\w+
    )>
    | \[/?(?:
        INST | SYSTEM_PROMPT | AVAILABLE_TOOLS | TOOL_(?:CALLS|RESULTS|CONTENT) | CALL_ID | THINK
        | IMG(?:_BREAK|_END)? | BOS | EOS | CLS | SEP | PAD | UNK | [gs]?MASK | control_\d+
    )\]
    """,
    re.VERBOSE,
)
"""The common open models' control tokens. Those with no bar look like code, so each is listed."""
_OPENER = re.compile(r"[<\uff1c\ufe64\[\uff3b]")
_MAX_TOKEN = 48
_FENCE = re.compile(r"( *)(`{3,}(?=[^`]*$)|~{3,})")
_DELIMITER = re.compile(r"(?:#+ *Skills for this|(?:Task|Observation \d+|Action \d+) *:)", re.IGNORECASE)


def list_item(title: str, body: str) -> str:
    """Further lines are quoted, so that none can open a heading or a turn. Fenced code needs no quoting."""
    first, *rest = lines = visible(body).splitlines() or [""]
    if _FENCE.match(first):
        first, rest = "", lines
    head = f"- {' '.join(visible(title).split())}: {first}"
    return _OPENER.sub(_split_token, "\n".join([head, *_contained(rest)]))


def visible(text: str, but: str = _JOINERS) -> str:
    """Without control and formatting characters, which a reader would not see. Some scripts need joiners."""
    hidden = (
        char
        for char in set(text)
        if unicodedata.category(char) in ("Cc", "Cf", "Cs") and not char.isspace() and char not in but
    )
    return text.translate(dict.fromkeys(map(ord, hidden)))


def _contained(lines: list[str]) -> Iterator[str]:
    """A block of code stays bare if it is closed, keeps its indentation and holds no delimiter of ours."""
    rest = iter(lines)
    for line in rest:
        block, is_safe = [line], False
        if fence := _FENCE.match(line):
            indent, marks = fence.groups()
            for inner in rest:
                block.append(inner)
                if _closes(inner, len(indent), marks):
                    is_safe = all(_stays_inside(each, indent) for each in block)
                    break
        yield from block if is_safe else (_QUOTE + each for each in block)


def _closes(line: str, indent: int, marks: str) -> bool:
    bare = line.lstrip(" ")
    return (
        len(line) - len(bare) <= indent + 3 and bare.startswith(marks) and not bare.lstrip(marks[0]).strip()
    )


def _stays_inside(line: str, indent: str) -> bool:
    return not line.strip() or (line.startswith(indent) and not _DELIMITER.match(_plain(line)))


def _split_token(opener: re.Match[str]) -> str:
    ahead = opener.string[opener.start() : opener.start() + _MAX_TOKEN]
    return f"{opener[0]} " if _CONTROL_TOKEN.match(_plain(ahead)) else opener[0]


def _plain(text: str) -> str:
    """As a tokenizer may read it, which takes wide letters for plain ones and drops the joiners."""
    return text if text.isascii() else unicodedata.normalize("NFKC", visible(text, but=""))
