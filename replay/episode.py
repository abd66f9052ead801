"""One episode: its task, skills and outcome, and what was said in it."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ledger.common import console
from ledger.common.console import printable
from ledger.common.text import ERASED
from ledger.core import events as ev
from ledger.errors import LedgerError, suggestion
from ledger.state.episodes import Ended, EpisodeState, followed
from ledger.state.history import History, contents
from ledger.state.open_episodes import OpenEpisodes
from ledger.storage.store import Store

_BEGINNINGS = [ev.EpisodeBegun.kind, ev.EpisodeFinished.kind, ev.EpisodeUnfinished.kind]


@dataclass(frozen=True)
class TranscriptTurn:
    """The first `repeated` characters of `shown` are the last turn's, with its reply."""

    speaker: str
    skills: tuple[str, ...]
    shown: str
    repeated: int
    reply: str
    errors: str | None
    status: str | None


@dataclass(frozen=True)
class EpisodeRecord:
    """`unfinished` says why it has no outcome. `turns` is None if no transcript was kept."""

    id: str
    step: int
    group: str | None
    task_id: str | None
    family: str | None
    task: str | None
    given: list[str]
    withheld: list[str]
    success: bool | None
    score: float | None
    metrics: dict[str, float]
    unfinished: str | None
    turns: list[TranscriptTurn] | None


def read_episode(history: History, name: str, step: int | None = None) -> EpisodeRecord:
    """Groups use the same ids in every step. With no `step`, it is the last one, with a transcript if any."""
    if step not in (None, history.last_step + 1):
        history.require_step(step or 0)
    if not name.isprintable():
        raise _unknown(history, name, step)
    found = history.entries(topic=ev.transcript_topic(name))
    transcripts = {at: each for _, at, each in found if isinstance(each, ev.TranscriptKept)}
    state = OpenEpisodes(history).find((name, None))
    if state and step in (None, state.step):
        return _described(history, state, transcripts[max(transcripts)] if transcripts else None)
    if step is None:
        step = max(transcripts or (at for at, each in _begun(history, None) if each == name), default=None)
    if step and (state := _of_group(history, name, step)):
        return _described(history, state, transcripts.get(step))
    raise _unknown(history, name, step)


def _of_group(history: History, name: str, step: int) -> EpisodeState | None:
    own = (
        each
        for each in history.facts_of(step)
        if isinstance(each, ev.SkillAssigned | Ended) or (isinstance(each, ev.LifecycleEvent) and each.group)
        if each.episode == name
    )
    return followed(lambda key: None, step, own).get((name, step))


def _begun(history: History, step: int | None) -> Iterator[tuple[int, str]]:
    after, until = (history.end_of(step - 1), history.end_of(step)) if step else (0, None)
    for _, at, event in history.entries(after, until, kinds=_BEGINNINGS):
        if isinstance(event, ev.EpisodeBegun) or (isinstance(event, Ended) and event.started is None):
            yield at, event.episode


def _unknown(history: History, name: str, step: int | None) -> LedgerError:
    hint = suggestion(name, {each for _, each in _begun(history, step or history.last_step)})
    place = f"step {step} of " if step else ""
    return LedgerError(f"There is no episode {name!r} in {place}{history.store.location}.{hint}")


def _described(history: History, state: EpisodeState, transcript: ev.TranscriptKept | None) -> EpisodeRecord:
    begun, report = state.begun, state.report
    texts = contents(history.store, [begun.task, *(transcript.digests() if transcript else ())])

    def text(*pieces: ev.Digest) -> str:
        return "".join(texts[each].decode(errors="replace") if each in texts else ERASED for each in pieces)

    turns = [
        TranscriptTurn(
            turn.speaker,
            turn.skills,
            text(*shown),
            len(text(*shown[: turn.repeats])),
            text(turn.reply),
            turn.errors and text(turn.errors),
            turn.status,
        )
        for turn, shown in (zip(transcript.turns, transcript.shown(), strict=True) if transcript else ())
    ]
    outcome = report.outcome if report else "awaited"
    return EpisodeRecord(
        id=begun.episode,
        step=state.step,
        group=begun.group or begun.named_group,
        task_id=begun.task_id,
        family=begun.family,
        task=begun.task and text(begun.task),
        given=[each.skill for each in state.assignments if each.injected],
        withheld=[each.skill for each in state.assignments if not each.injected],
        success=None if isinstance(outcome, str) else outcome,
        score=report.score if report else None,
        metrics=(report.metrics if report else None) or {},
        unfinished=outcome if isinstance(outcome, str) else None,
        turns=turns if transcript else None,
    )


def episode_as_text(episode: EpisodeRecord, *, in_full: bool = False) -> str:
    facts = {
        "Outcome": outcome_in_words(episode),
        "Metrics": ", ".join(f"{name} {value:g}" for name, value in episode.metrics.items()),
        "Skills given": ", ".join(episode.given) or "none",
        "Skills withheld": ", ".join(episode.withheld),
        "Task id": episode.task_id,
        "Family": episode.family,
    }
    lines = [printable(f"Episode {episode.id}, of step {episode.step}")]
    lines += (printable(f"{name}: {fact}") for name, fact in facts.items() if fact)
    lines += _quoted("Task", episode.task) if episode.task else ()
    if episode.turns is None:
        lines += "", "No transcript was kept of this episode."
    for number, turn in enumerate(episode.turns or (), 1):
        about = filter(None, [turn.status, f"was given {', '.join(turn.skills)}" if turn.skills else ""])
        lines += "", printable(f"Turn {number}: the {turn.speaker} {', and '.join(about)}")
        if turn.repeated and not in_full:
            heading = f"Shown, after {turn.repeated:,} characters of the last turn"
            lines += _quoted(heading, turn.shown[turn.repeated :])
        elif turn.shown:
            lines += _quoted("Shown", turn.shown)
        lines += _quoted("Reply", turn.reply)
        lines += _quoted("Standard error", turn.errors) if turn.errors else ()
    return "\n".join(lines)


def outcome_in_words(episode: EpisodeRecord) -> str:
    if episode.unfinished:
        return f"none ({episode.unfinished})"
    won = [] if episode.success is None else ["success" if episode.success else "failure"]
    return ", ".join(won + ([] if episode.score is None else [f"score {episode.score:g}"]))


def _quoted(heading: str, text: str) -> list[str]:
    """Behind a bar, so that no text can pass for the command's own, and with no control character."""
    lines = text.replace("\r\n", "\n").strip("\n").expandtabs(4).split("\n")
    return [f"{heading}:", *(f"  | {''.join(map(_visible, line))}".rstrip() for line in lines)]


def _visible(char: str) -> str:
    return char if char.isprintable() else char.encode("unicode_escape").decode()


def episode_command(options: argparse.Namespace) -> None:
    """One episode: its task, skills and outcome, and what was said in it."""
    with Store(options.run) as store:
        history, (step, _, rest) = History(store), options.id.partition(":")
        try:
            episode = read_episode(history, options.id, options.step)
        except LedgerError:
            if not (step.isdecimal() and len(step) < 10 and rest and options.step is None):
                raise
            episode = read_episode(history, rest, int(step))
    console.show(episode, partial(episode_as_text, in_full=options.full), options.json)


def add_episode_command(commands: console.Commands) -> None:
    option = console.add_command(commands, "episode", episode_command).add_argument
    option("run", metavar="RUN", help=console.RUN_HELP)
    option("id", metavar="ID", help="the episode's id, or STEP:ID")
    option("--step", type=int, metavar="N", help="for an id that recurs (the last that has a transcript)")
    option("--full", action="store_true", help="also what each turn repeats of the one before")
