"""The methods of `Ledger` that an agent needs, as requests to the service."""

import json
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Literal, Self
from urllib.parse import quote
from uuid import uuid4

from ledger.client import bodies
from ledger.client.transport import Refused, Transport
from ledger.common.validation import validated
from ledger.core.candidates import Candidate
from ledger.core.episodes import Episode
from ledger.core.outcomes import outcome_or_cause
from ledger.errors import Halted, LedgerError
from ledger.guards.credentials import scrubbed
from ledger.retrieval.adviser import require_choices

_Fields = dict[str, Any]
_OTHER_DEADLINE = 120.0
"""The seconds for a request that no agent waits for, such as one that closes a step."""
_MAX_DEADLINE, _RETRY_PAUSE = 86_400, 0.1
_OUTCOMES_PER_REQUEST = 50
"""So many fit in a body even if each has the most metrics."""
_log = logging.getLogger("ledger")


@dataclass
class RemoteEpisode(Episode):
    """`skills` and `prompt` are those for its task. An episode that was not `served` is no evidence."""

    served: bool = True
    recorded: bool = False
    """Whether the service has confirmed that the outcome is on its disk."""
    refused: bool = False
    """Whether the service refused to begin it, in which case its id may be another episode's."""
    skills: list[bodies.InjectedSkill] = field(default_factory=list)
    prompt: str = ""
    receipt: int | None = None
    given: dict[str, None] = field(default_factory=dict)

    @property
    def injected(self) -> tuple[str, ...]:
        return tuple(self.given)


class Client:
    """Calls `ledger serve`. Threads may share it, and it may be made before a fork.

    Several URLs are instances of one service. The token is by default that in `LEDGER_TOKEN`.
    A request for skills that fails, or takes over `deadline` seconds, gives none. An outcome is sent again
    for `report_deadline` seconds. Once that has failed, outcomes get one try each until the service is back.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | None = None,
        deadline: float = 1.0,
        report_deadline: float = 10.0,
    ) -> None:
        if not all(0 < seconds <= _MAX_DEADLINE for seconds in (deadline, report_deadline)):
            raise LedgerError(f"A deadline must be above 0, and at most {_MAX_DEADLINE:,} seconds.")
        token = os.environ.get("LEDGER_TOKEN", "") if token is None else token
        self._transport = Transport([url] if isinstance(url, str) else url, token.strip())
        self._deadline, self._report_deadline = deadline, report_deadline
        self._last_warning, self._is_down = "", False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._transport.close()

    def start_episode(
        self,
        task: str,
        *,
        family: str | None = None,
        task_id: str | None = None,
        policy: str | None = None,
        id: str | None = None,
        group: str | None = None,
        trace_id: str | None = None,
        retrieve: bool = True,
    ) -> RemoteEpisode:
        """Begin an episode, and with `retrieve` get its task's skills. The same `id` again picks it up."""
        body = {"task": task, "family": family, "task_id": task_id, "policy": policy}
        return self._start(id, body | {"group": group, "trace_id": trace_id, "retrieve": retrieve})[0]

    def start_group(
        self,
        task: str,
        *,
        family: str | None = None,
        size: int = 8,
        task_id: str | None = None,
        policy: str | None = None,
        id: str | None = None,
    ) -> list[RemoteEpisode]:
        """Begin episodes of one task. They pickle, so other processes can play them."""
        if not 2 <= size <= bodies.MAX_GROUP_SIZE:
            raise LedgerError(f"A group has from 2 to {bodies.MAX_GROUP_SIZE} episodes, and not {size}.")
        body: _Fields = {"task": task, "family": family, "task_id": task_id, "policy": policy}
        return self._start(id, body | {"size": size})

    def prompt(self, episode: RemoteEpisode, observation: str | None = None) -> str:
        """The episode's skills as prompt text. Only an observation costs a request."""
        advice = None if observation is None else self._turns([episode], [observation])[0]
        return advice.prompt if advice else episode.prompt

    def task_skills(self, episodes: Sequence[RemoteEpisode]) -> list[list[bodies.InjectedSkill]]:
        """The task-level skills that each episode was given when it began."""
        return [list(episode.skills) for episode in episodes]

    def step_skills(
        self, episodes: Sequence[RemoteEpisode], observations: Sequence[str]
    ) -> list[list[bodies.InjectedSkill]]:
        """The step-level skills that each episode is given for its next action."""
        if len(episodes) != len(observations):
            raise LedgerError(f"There are {len(observations)} observations for {len(episodes)} episodes.")
        return [
            [skill for skill in advice.skills if skill not in episode.skills] if advice else []
            for episode, advice in zip(episodes, self._turns(episodes, observations), strict=True)
        ]

    def chosen_skills(
        self, episodes: Sequence[RemoteEpisode], choices: Sequence[Sequence[str]]
    ) -> list[list[bodies.InjectedSkill]]:
        """For an agent that picks its own skills, by id: those of each choice that chance lets through."""
        require_choices(episodes, choices)
        advice = self._ask(episodes, "choices", [{"skills": list(choice)} for choice in choices])
        return [each.skills if each else [] for each in advice]

    @contextmanager
    def playing(self, episode: RemoteEpisode) -> Iterator[RemoteEpisode]:
        """Records the episode at the end: its outcome if it has one, or as unfinished if the block raises.

        `episode.recorded` then says whether the outcome is durable.
        """
        try:
            yield episode
        except BaseException:
            self.abandon([episode], "raised")
            raise
        if episode.outcome or not episode.served:
            self.abandon([episode])

    def record(self, episodes: Sequence[RemoteEpisode]) -> bool:
        """Send finished episodes. True if all of their outcomes are durable. It is safe to repeat."""
        for episode in episodes:
            episode.require_outcome()
        self.abandon(episodes)
        return all(episode.recorded for episode in episodes)

    def abandon(
        self, episodes: Sequence[RemoteEpisode], cause: Literal["abandoned", "raised"] = "abandoned"
    ) -> None:
        """Give episodes up. One that has an outcome keeps it."""
        begun = [each for each in episodes if each.receipt is not None]
        confirmed = self._report([_ending(each, cause) for each in begun])
        for episode, is_durable in zip(begun, confirmed, strict=True):
            episode.recorded |= is_durable and episode.served and episode.outcome is not None
        # The service may have begun these, though its reply never came.
        self._notify([_ending(each, cause) for each in episodes if each.receipt is None and not each.refused])

    def report(
        self,
        id: str,
        success: bool | None = None,
        reward: float | None = None,
        *,
        score: float | None = None,
        metrics: Mapping[str, float] | None = None,
    ) -> bool:
        """Send the outcome of an episode that any process began, or give it up. True if that is durable."""
        outcome = outcome_or_cause(success, reward, score, metrics)
        fields = {"unfinished": outcome} if isinstance(outcome, str) else dict(outcome)
        ending = validated(bodies.EndingWithId, {"id": id} | fields, "report")
        return self._report([{"id": ending.id} | fields])[0]

    def propose(self, candidate: Candidate) -> bool:
        """Keep a candidate, durably, until the step closes. False if the library has its text already."""
        body = candidate.model_dump(include={"level", "family", "replaces"}) | candidate.text.model_dump()
        body |= {"author": candidate.origin.author, "episodes": candidate.origin.episodes}
        return self._transport.send("/v1/proposals", body, bodies.Proposed, _OTHER_DEADLINE)().waiting

    def skills(self) -> list[bodies.ListedSkill]:
        """The skills in the library, with their verdicts."""
        return self._transport.send("/v1/skills", None, bodies.SkillList, _OTHER_DEADLINE)().skills

    def close_step(self) -> int:
        """Close the open step, if anything has happened in it. Returns the last closed step."""
        return self._transport.send("/v1/steps", {}, bodies.Closed, _OTHER_DEADLINE)().step

    def _start(self, id: str | None, body: _Fields) -> list[RemoteEpisode]:
        name, size = uuid4().hex if id is None else str(id).strip(), body.get("size")
        known = body["task"], body["family"], None, body["task_id"]
        episodes = [
            RemoteEpisode(each, 0, name, *known, size=1, policy=body["policy"])
            for each in (bodies.group_ids(name, size) if size else [name])
        ]
        body, send = body | {"id": name, "needs_receipt": True}, self._transport.send
        try:
            if size:
                advice = send("/v1/groups", body, bodies.GroupAdvice, self._deadline)().episodes
            else:
                advice = [send("/v1/episodes", body, bodies.Advice, self._deadline)()]
        except LedgerError as error:
            self._warn(error)
            for episode in episodes:
                episode.served, episode.refused = False, isinstance(error, Refused)
            return episodes
        for episode, each in zip(episodes, advice, strict=True):
            episode.skills, episode.prompt = each.skills, each.prompt
        self._acknowledge(episodes, advice)
        return episodes

    def _turns(
        self, episodes: Sequence[RemoteEpisode], observations: Sequence[str]
    ) -> list[bodies.Advice | None]:
        for episode in episodes:
            episode.turn += 1
        return self._ask(episodes, "turns", [{"observation": each} for each in observations])

    def _ask(
        self, episodes: Sequence[RemoteEpisode], route: str, asks: Sequence[_Fields]
    ) -> list[bodies.Advice | None]:
        """The requests run side by side, so they share one deadline."""
        waits = {}
        for place, (episode, ask) in enumerate(zip(episodes, asks, strict=True)):
            if episode.served:
                # Escaping the dots keeps an id such as ".." from being read as part of the path.
                path = f"/v1/episodes/{quote(episode.id, safe='').replace('.', '%2E')}/{route}"
                body = ask | {"turn": episode.turn}
                waits[place] = self._transport.send(path, body, bodies.Advice, self._deadline)
        advice: list[bodies.Advice | None] = [None] * len(episodes)
        for place, wait in waits.items():
            try:
                advice[place] = wait()
            except LedgerError as error:
                self._warn(error)
                episodes[place].served = False
        self._acknowledge(episodes, advice)
        return advice

    def _warn(self, error: LedgerError) -> None:
        if str(error) != self._last_warning:
            _log.warning("Episodes go on without skills. %s", error)
        self._last_warning = str(error)

    def _acknowledge(self, episodes: Sequence[RemoteEpisode], advice: Sequence[bodies.Advice | None]) -> None:
        """Receipts go at once, as the outcome may come from a process that does not have them."""
        receipts = []
        for episode, each in zip(episodes, advice, strict=True):
            if each is None:
                continue
            if each.receipt != episode.receipt:
                receipts.append({"id": episode.id, "received": each.receipt})
            episode.receipt, self._last_warning = each.receipt, ""
            episode.given |= dict.fromkeys(skill.id for skill in each.skills)
        self._notify(receipts)

    def _notify(self, endings: Sequence[_Fields]) -> None:
        """Send receipts, or word of unserved episodes. Losing these biases nothing, so they get one try."""
        with suppress(LedgerError):
            for start in range(0, len(endings), bodies.MAX_REPORTS):
                self._send(endings[start : start + bodies.MAX_REPORTS], self._deadline)

    def _report(self, endings: Sequence[_Fields]) -> list[bool]:
        """Whether each is durable. Any other is written to the log, from which it can be sent again."""
        problems: list[str | None] = []
        for start in range(0, len(endings), _OUTCOMES_PER_REQUEST):
            part = endings[start : start + _OUTCOMES_PER_REQUEST]
            try:
                problems += self._send_until_taken(part)
            except LedgerError as error:
                problems += [str(error)] * len(part)
        for ending, problem in zip(endings, problems, strict=True):
            if problem:
                whole = json.dumps({name: value for name, value in ending.items() if value is not None})
                _log.error("%s", scrubbed(f"The service did not confirm {whole}. {problem}"))
        return [not problem for problem in problems]

    def _send_until_taken(self, endings: Sequence[_Fields]) -> list[str | None]:
        until = time.monotonic() + (0 if self._is_down else self._report_deadline)
        while True:
            try:
                # Half of the time is kept for another try, which may reach another instance.
                return self._send(endings, max(self._deadline, (until - time.monotonic()) / 2))
            except Halted:
                if time.monotonic() >= until:
                    self._is_down = True
                    raise
            time.sleep(_RETRY_PAUSE)

    def _send(self, endings: Sequence[_Fields], seconds: float) -> list[str | None]:
        """The cause of each one's refusal, or None for one that was taken."""
        reply = self._transport.send("/v1/outcomes", {"outcomes": endings}, bodies.EndingStatuses, seconds)()
        for each in reply.outcomes:
            if each.status >= 500:
                raise Halted(each.detail)
        self._is_down = False
        return [each.detail for each in reply.outcomes]


def _ending(episode: RemoteEpisode, cause: str) -> _Fields:
    if not episode.served:
        return {"id": episode.id, "unfinished": "unserved"}
    fields = dict(episode.outcome) if episode.outcome else {"unfinished": cause}
    return {"id": episode.id, "received": episode.receipt} | fields
