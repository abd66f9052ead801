"""What was said in episodes, on its way into a commit."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Literal

from pydantic.dataclasses import dataclass

from ledger.core import events as ev
from ledger.errors import LedgerError
from ledger.guards.credentials import credentials_in, require_no_credential, without
from ledger.writing.batch import Batch

MAX_TEXT = 64_000
"""Characters. A longer text loses its middle."""
GAP = "\n[the middle is left out]\n"
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL", re.IGNORECASE)
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Turn:
    """`shown` is what the speaker saw, in pieces such as messages. A piece that recurs is stored once.

    `skills` are the ids of those that it was given. `errors` and `status` are for a process.
    """

    reply: str
    shown: str | Sequence[str] = ()
    skills: Sequence[str] = ()
    speaker: Literal["agent", "grader"] = "agent"
    errors: str = ""
    status: ev.Name | None = None

    @property
    def pieces(self) -> Sequence[str]:
        return [self.shown] if isinstance(self.shown, str) else self.shown


def secrets_in_environment() -> set[str]:
    """An agent may print a key of a form that the detector does not know."""
    named = (os.environ[name] for name in os.environ if _SECRET_NAME.search(name))
    return {value for value in named if len(value) >= _SHORTEST_SECRET and not value.isdecimal()}


def keep(batch: Batch, transcripts: Mapping[str, Sequence[Turn]]) -> None:
    """Add the transcripts of episodes that have begun, by id, without their credentials."""
    for name in transcripts:
        if not (batch.find((name, batch.commit.step)) or batch.find((name, None))):
            raise LedgerError(f"No episode of the open step, and no ungrouped one, has the id {name!r}.")
    if not (turns := [turn for each in transcripts.values() for turn in each]):
        return
    texts = list(dict.fromkeys(text for each in turns for text in (*each.pieces, each.reply, each.errors)))
    labels = list({label for each in turns for label in (*each.skills, each.status or "")})
    secrets = {each for each in secrets_in_environment() if any(each in text for text in texts)}
    if found := credentials_in([texts, labels]):
        require_no_credential("A transcript", *labels)
    # Credentials go first, as one that is cut in two may not be recognised.
    kept = dict(zip(texts, map(_clipped, without(found | secrets, texts)), strict=True))

    def seal(text: str) -> ev.Digest:
        return batch.commit.seal(kept[text])

    batch.commit.events += [
        ev.TranscriptKept(episode=name, turns=tuple(_sealed(each, seal)))
        for name, each in transcripts.items()
    ]


def _sealed(turns: Sequence[Turn], seal: Callable[[str], ev.Digest]) -> Iterator[ev.StoredTurn]:
    last: Sequence[str] = ()
    for turn in turns:
        repeats = sum(takewhile(bool, map(str.__eq__, last, turn.pieces)))
        new, errors = tuple(map(seal, turn.pieces[repeats:])), seal(turn.errors) if turn.errors else None
        yield ev.StoredTurn(
            seal(turn.reply), new, repeats, tuple(turn.skills), turn.speaker, errors, turn.status
        )
        last = [*turn.pieces, turn.reply]


def _clipped(text: str) -> bytes:
    kept = text if len(text) <= MAX_TEXT else text[: MAX_TEXT // 2] + GAP + text[-MAX_TEXT // 2 :]
    return kept.encode(errors="replace")
