"""Reading a reply, judging an answer, and making outside text safe to show."""

import re
import string
import unicodedata
from collections.abc import Iterable

from trainer.environments.reasoning import find_action

_ACTION = re.compile(r"<(search|answer)>(?!\s*</\1>)((?:(?!<\1>).)*?)</\1>", re.DOTALL | re.IGNORECASE)
_TAG = re.compile(r"<( ?/? ?\w+ ?/?)>")
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_ARTICLES = re.compile(r"\b(?:a|an|the)\b")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def read_reply(reply: str) -> tuple[str, str] | None:
    """The action, as its kind and its text. Empty tags are none: a model may quote them from the prompt."""
    found = find_action(_ACTION, reply)
    return (found[1].casefold(), text) if found and (text := one_line(found[2])) else None


def is_match(answer: str, accepted: Iterable[str]) -> bool:
    """Exact match, as SQuAD defines it: without case, ASCII punctuation, articles and extra spaces."""
    return _normalised(answer) in map(_normalised, accepted)


def _normalised(answer: str) -> str:
    answer = one_line(answer).lower()
    words = _ARTICLES.sub(" ", answer.translate(_NO_PUNCTUATION)).split()
    return " ".join(words) or answer  # or else "the" would be a right answer wherever "A+" is


def one_line(text: str) -> str:
    return " ".join(_CONTROLS.sub(" ", unicodedata.normalize("NFC", text)).split())


def inert(text: str, length: int | None = None) -> str:
    """One line without tags, so that it can neither end its own part of a prompt nor start another.

    Its words can still mislead a model.
    """
    text = _TAG.sub(r"[\1]", one_line(text))
    return f"{text[:length]}…" if length and len(text) > length else text
