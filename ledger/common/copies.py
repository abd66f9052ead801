"""Finding a text again, however it was spelled, quoted, escaped or wrapped.

Both the phrase and the text are folded first: escapes are read, each character is decomposed (NFKD), what is
invisible is dropped, and punctuation becomes spaces.
"""

import html
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from urllib.parse import unquote

Span = tuple[int, int]

_ESCAPE = re.compile(
    r"\\(?<!\\\\)\\*+(?:u[dD][89abAB]HH\\++u[dD][c-fC-F]HH|uHHHH|U00(?:0H|10)HHHH|xHH(?:\\++xHH)*+)"
    r"|&(?:amp;)*(?:#[0-9]{1,7}|#[xX]H{1,6}|[a-zA-Z][a-zA-Z0-9]{1,30});"
    r"|%[c-fC-F]H(?:%[89abAB]H){1,3}"
    r"|\x1b\[[0-9;]*m".replace("H", "[0-9a-fA-F]")
)
_ESCAPE_OR_NOT_ASCII = re.compile(rf"{_ESCAPE.pattern}|[^\x00-\x7f]")
# These two may be no escapes at all, as in C:\tom and LIKE '%2024%', so folding leaves them to the search.
_SHORT_ESCAPE = r"\\[nrt]|%[0-7][0-9a-fA-F]"
_GAP = rf"(?:{_SHORT_ESCAPE}|[ \\%])"
_ENDS_IN_ESCAPE = re.compile(rf"(?:{_SHORT_ESCAPE})\Z")
_WORD = re.compile(r"[^ \\%]+")
_SCRIPT_WITHOUT_SPACES = re.compile(
    "CJK|IDEOGRAPHIC|HIRAGANA|KATAKANA|BOPOMOFO|HANGUL|THAI|LAO |KHMER|MYANMAR|TIBETAN"
)
"""Korean has spaces, but writes a name and its particle as one word."""
_PLAIN_I = str.maketrans("\u0130\u0131", "Ii")
_SHOWN_LETTERS = 30


def letters_in(text: str) -> int:
    """A Chinese, Japanese or Korean character counts as two."""
    letters = filter(str.isalnum, unicodedata.normalize("NFC", text))
    return sum(1 + (unicodedata.east_asian_width(char) == "W") for char in letters)


class Copies:
    """A copy has the whole words of one of the phrases in their order, with any punctuation between them.

    With `near`, it may also be inside longer words, have other accents, or be run together. That does not go
    for binary data, which is full of such matches by chance.
    """

    def __init__(self, phrases: Iterable[str], *, any_case: bool = False, near: bool = False) -> None:
        self.phrases = tuple(sorted(filter(letters_in, phrases), key=len, reverse=True))
        self._any_case, self._near = any_case, near
        self._folding = _folding(any_case, near)
        words = (_WORD.findall(self._folding.of(phrase)) for phrase in self.phrases)
        self._patterns = [re.compile(self._pattern(each)) for each in words if each]

    def are_in(self, text: str) -> bool:
        if self._near and "\0" in text:
            return self._other.are_in(text)
        return bool(self._patterns) and any(self._spans(self._folding.of(text)))

    def struck_from(self, text: str, encoding: str = "utf-8") -> str:
        """The text with each copy blanked, and as many bytes long in `encoding` as it was."""
        spans = sorted(self._spans(self._folding.of(text)))
        pieces: list[str] = []
        done = 0
        for start, end in self._folding.unfolded(text, spans) if spans else ():
            while start > done and text[start - 1] == "\\":  # or JSON would be left with half an escape
                start -= 1
            size = len(text[max(start, done) : end].encode(encoding, "surrogateescape"))
            pieces += text[done:start], "_" * (size // len("_".encode(encoding)))
            done = max(done, end)
        return "".join([*pieces, text[done:]])

    def near_matches(self, text: str) -> set[str]:
        """The words that `near` would add, in a text with no copy left."""
        if self._near or not self._patterns or "\0" in text:
            return set()
        folded = self._other._folding.of(text)
        spans = sorted(self._other._spans(folded))
        found = self._other._folding.unfolded(text, [_whole_words(folded, *span) for span in spans])
        return {unicodedata.normalize("NFC", _unescaped(text[start:end]))[:100] for start, end in found}

    @cached_property
    def _other(self) -> "Copies":
        return Copies(self.phrases, any_case=self._any_case, near=not self._near)

    def _pattern(self, words: list[str]) -> str:
        if not self._near:
            return f"{_GAP}+".join(words)
        pieces = (piece for word in words for piece in (word if _lacks_spaces(word[0]) else [word]))
        return f"{_GAP}*".join(pieces)

    def _spans(self, folded: str) -> Iterator[Span]:
        for pattern in self._patterns:
            position = 0
            while found := pattern.search(folded, position):
                is_copy = self._near or _is_whole(folded, *found.span())
                position = found.end() if is_copy else found.start() + 1
                if is_copy:
                    yield found.span()


class _Folding(dict[int, str]):
    """What each character is compared as: a table for `str.translate` that fills itself."""

    def __init__(self, any_case: bool, any_accents: bool) -> None:
        self._any_case, self._any_accents = any_case, any_accents

    def of(self, text: str) -> str:
        # NFD only puts accents in order here, so a text folds to the length of its folded pieces.
        return unicodedata.normalize("NFD", _unescaped(text).translate(self))

    def unfolded(self, text: str, spans: list[Span]) -> Iterator[Span]:
        """Where spans of the folded text are in `text`."""
        if not spans:
            return
        pieces, shift = [(0, 0, 0, 0)], 0  # those that change length: start and end when folded, and before
        for piece in _ESCAPE_OR_NOT_ASCII.finditer(text):
            start, end = piece.span()
            length = len(self[ord(piece[0])] if end - start == 1 else self.of(piece[0]))
            if length != 1 or end - start != 1:
                pieces.append((start + shift, start + shift + length, start, end))
                shift += length - (end - start)

        def origin(index: int) -> Span:
            _, folded_end, start, end = pieces[bisect_right(pieces, index, key=lambda each: each[0]) - 1]
            past = index - folded_end
            return (start, end) if past < 0 else (end + past, end + past + 1)

        for start, end in spans:  # with what was dropped after the last letter, such as its accent
            yield origin(start)[0], max(origin(end - 1)[1], origin(end)[0])

    def __missing__(self, code: int) -> str:
        # A byte that is not UTF-8 is most likely from a file that Windows saved.
        char = bytes([code & 0xFF]).decode("cp1252", "replace") if 0xDC80 <= code <= 0xDCFF else chr(code)
        if _is_visible(char) and not _is_letter(char):
            return self.setdefault(code, char if char in "\\%" else " ")  # NFKD would make letters of ™
        if self._any_case:
            char = unicodedata.normalize("NFKD", char.translate(_PLAIN_I)).casefold()
        parts = filter(_is_visible, unicodedata.normalize("NFKD", char))
        kept = (part for part in parts if not (self._any_accents and unicodedata.combining(part)))
        return self.setdefault(code, "".join(part if _is_letter(part) else " " for part in kept))


_folding = cache(_Folding)


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: _meaning(escape[0]), text)


def _meaning(escape: str) -> str:
    """What an escape of HTML, a URL, a terminal, JSON or Python stands for."""
    if escape[0] == "&":
        return html.unescape(re.sub("(?:amp;)+(?=.+;)", "", escape))
    if escape[0] == "%":
        return escape if "\ufffd" in (meant := unquote(escape)) else meant
    if escape[0] == "\x1b":
        return " "
    code = escape.lstrip("\\")
    digits = re.sub(r"[\\uUx]", "", code)
    encoding = {"x": "utf-8", "u": "utf-16-be", "U": "utf-32-be"}[code[0]]
    meant = bytes.fromhex(digits).decode(encoding, "surrogateescape" if code[0] == "x" else "replace")
    # Each quoting doubles an escape's backslash, so any others were in the text.
    return meant if (len(escape) - len(code)).bit_count() == 1 else f"\\{meant}"


def _is_letter(char: str) -> bool:
    """Digits and accents count as letters here. Unicode counts one of the apostrophes as a letter."""
    category = unicodedata.category(char)
    return (category[0] in "LM" or category in ("Nd", "Nl")) and char != "\u02bc"


def _is_visible(char: str) -> bool:
    return unicodedata.category(char) != "Cf" and "VARIATION SELECTOR" not in unicodedata.name(char, "")


def _lacks_spaces(char: str) -> bool:
    return bool(_SCRIPT_WITHOUT_SPACES.search(unicodedata.name(char, "")))


def _is_inside_a_word(folded: str, at: int) -> bool:
    pair = folded[at - 1 : at + 1] if at else ""
    in_word = len(pair) == 2 and all(_is_letter(char) and not _lacks_spaces(char) for char in pair)
    return in_word and not _ENDS_IN_ESCAPE.search(folded[max(at - 3, 0) : at])


def _is_whole(folded: str, start: int, end: int) -> bool:
    after = folded[end : end + 1] or " "
    # An accent, or the rest of a Korean syllable, would make the last letter another one.
    goes_on = unicodedata.category(after)[0] == "M" or "\u1160" <= after <= "\u11ff"
    return not (goes_on or _is_inside_a_word(folded, start) or _is_inside_a_word(folded, end))


def _whole_words(folded: str, start: int, end: int) -> Span:
    before, after = range(start, start - _SHOWN_LETTERS, -1), range(end, end + _SHOWN_LETTERS)
    return (
        next((at for at in before if not _is_inside_a_word(folded, at)), before[-1]),
        next((at for at in after if not _is_inside_a_word(folded, at)), after[-1]),
    )
