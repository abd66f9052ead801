"""A request for skills, from its body to its reply."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, takewhile

from ledger.client import bodies
from ledger.common.loading import describe
from ledger.core.episodes import Episode
from ledger.core.skills import SkillText, skill_section
from ledger.errors import Halted
from ledger.retrieval.adviser import Adviser, step_query
from ledger.retrieval.view import LibraryView
from ledger.writing.live_episodes import TaskSkills


class SkillRequest:
    """A request for skills: for the task, and then either for an observation or of the agent's choice."""

    def __init__(
        self,
        episodes: list[Episode],
        *,
        retrieves: bool = True,
        observation: str | None = None,
        choice: list[str] | None = None,
    ) -> None:
        self.episodes, self._retrieves = episodes, retrieves
        self._observation, self._choice = observation, choice

    @classmethod
    def of_start(cls, start: bodies.EpisodeStart | bodies.GroupStart) -> "SkillRequest":
        first = Episode(start.id, 0, start.id, start.task, start.family, None, start.task_id, size=1)
        first.policy, first.needs_receipt, first.trace_id = start.policy, start.needs_receipt, start.trace_id
        if isinstance(start, bodies.EpisodeStart):
            first.named_group = start.group
            return cls([first], retrieves=start.retrieve)
        ids = bodies.group_ids(start.id, start.size)
        return cls([replace(first, id=name, named_group=start.id, assignments={}) for name in ids])

    def queries(self, view: LibraryView) -> Iterator[str]:
        """What `draw` will embed."""
        first = self.episodes[0]
        if self._retrieves and view.searches("task", first.family):
            yield first.task
        if self._observation is not None and view.searches("step", None):
            yield step_query(first.task, self._observation)

    def draw(self, adviser: Adviser, episodes: list[Episode]) -> list[dict[str, SkillText]]:
        """The skills other than the task's, by id."""
        if self._retrieves:
            adviser.task_skills([each for each in episodes if each.task_skills is None])
        if self._observation is not None:
            given = adviser.step_skills(episodes, [self._observation])
        elif self._choice is not None:
            given = adviser.chosen_skills(episodes, [self._choice])
        else:
            return [{} for _ in episodes]
        [episode], [texts] = episodes, given
        ids = {adviser.view.texts.get(name): name for name in episode.injected}
        return [{ids[text]: text for text in texts}]

    def advice(self, drawn: list[dict[str, SkillText]], for_tasks: list[TaskSkills]) -> list[bodies.Advice]:
        advice = []
        for episode, others, for_task in zip(self.episodes, drawn, for_tasks, strict=True):
            for_task, for_step = (for_task, others) if self._choice is None else (others, {})
            sections = (
                skill_section("task", [*for_task.values()]),
                skill_section("step", [*for_step.values()]),
            )
            skills = [
                bodies.InjectedSkill(id=name, **vars(text)) for name, text in (for_task | for_step).items()
            ]
            prompt, receipt = "\n\n".join(filter(None, sections)), self._receipt(episode)
            advice.append(bodies.Advice(id=episode.id, skills=skills, prompt=prompt, receipt=receipt))
        return advice

    def _receipt(self, episode: Episode) -> int:
        """Beginning again does not vouch for the replies to turns and choices, which may have been lost."""
        if self._observation is None and self._choice is None:
            return len([*takewhile((episode.task_skills or ()).__contains__, episode.assignments)])
        return len(episode.assignments)


def embed_together(
    adviser: Adviser, requests: Sequence[SkillRequest]
) -> Iterator[tuple[SkillRequest, Halted]]:
    """Fill the embedder's cache, and give the requests that it fails. One that is down is waited for once."""
    queries = {request: texts for request in requests if (texts := [*request.queries(adviser.view)])}
    try:
        if adviser.embedder:
            adviser.embedder.embed([*chain.from_iterable(queries.values())])
    except Exception as error:
        for request in queries:
            if len(queries) == 1 or isinstance(error, Halted):
                yield request, Halted(describe(error))
            else:
                yield from embed_together(adviser, [request])
