"""Stage 1 of Algorithm 1: play one group of episodes for each task, all in step with one another."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from transformers import PreTrainedTokenizerBase

from ledger import Episode, Ledger
from ledger.events import Mode
from trainer.config import Config
from trainer.environments.pool import EnvironmentPool
from trainer.prompts import encode_turn
from trainer.seeds import seed_for
from trainer.types import Generate, Group, Rollout, Task, Trajectory, Turn


def reward(trajectory: Trajectory, invalid_penalty: float) -> float:
    """R = y - nu * phi, where phi is the share of badly formed actions."""
    invalid = sum(not transition.valid for transition in trajectory.transitions)
    return trajectory.success - invalid_penalty * invalid / len(trajectory.transitions)


@dataclass(frozen=True)
class Sampler:
    config: Config
    ledger: Ledger
    pool: EnvironmentPool
    tokenizer: PreTrainedTokenizerBase

    def play(self, tasks: Sequence[Task], generate: Generate) -> list[Group]:
        size = self.config.grpo.group_size
        openings = self.pool.reset([task for task in tasks for _ in range(size)])
        episodes = [
            episode
            for task, opening in zip(tasks, openings[::size], strict=True)
            for episode in self.ledger.start_group(
                opening.goal, family=task.family, size=size, task_id=task.id
            )
        ]
        trajectories = [Trajectory(opening, ()) for opening in openings]
        turns = self._play_out(episodes, trajectories, generate, "sampling")
        rollouts = []
        for episode, trajectory, played in zip(episodes, trajectories, turns, strict=True):
            earned = reward(trajectory, self.config.grpo.invalid_penalty)
            episode.finish(trajectory.success, earned)
            rollouts.append(Rollout(episode, trajectory, played, earned))
        return [rollouts[start : start + size] for start in range(0, len(rollouts), size)]

    def evaluate(self, plays: Sequence[tuple[Task, Mode]], generate: Generate) -> list[Episode]:
        """Finished evaluation episodes. No more are live at once than in a training step."""
        size = self.config.grpo.tasks_per_step * self.config.grpo.group_size
        finished = []
        for start in range(0, len(plays), size):
            batch = plays[start : start + size]
            openings = self.pool.reset([task for task, _ in batch])
            episodes = [
                self.ledger.start_evaluation(opening.goal, mode, family=task.family, task_id=task.id)
                for (task, mode), opening in zip(batch, openings, strict=True)
            ]
            trajectories = [Trajectory(opening, ()) for opening in openings]
            self._play_out(episodes, trajectories, generate, f"evaluation {start}")
            for episode, trajectory in zip(episodes, trajectories, strict=True):
                episode.finish(trajectory.success)
            finished += episodes
        return finished

    def _play_out(
        self, episodes: list[Episode], trajectories: list[Trajectory], generate: Generate, stream: str
    ) -> list[list[Turn]]:
        """Extend the trajectories to their ends. Each turn is one batch across the live episodes."""
        policy = self.config.policy
        task_skills = self.ledger.task_skills(episodes)
        turns: list[list[Turn]] = [[] for _ in episodes]
        for number in range(self.config.environment.max_turns):
            live = [slot for slot, trajectory in enumerate(trajectories) if not trajectory.done]
            if not live:
                break
            seen = [trajectories[slot].observations[-1].text for slot in live]
            step_skills = self.ledger.step_skills([episodes[slot] for slot in live], seen)
            prompts = [
                encode_turn(
                    self.tokenizer,
                    trajectories[slot],
                    task_skills[slot],
                    skills,
                    history=policy.history,
                    limit=policy.max_prompt_tokens,
                )
                for slot, skills in zip(live, step_skills, strict=True)
            ]
            torch.manual_seed(seed_for(self.config.seed, stream, episodes[0].step, number))
            sampled = generate(prompts)
            replies = self.tokenizer.batch_decode([turn.reply for turn in sampled], skip_special_tokens=True)
            transitions = self.pool.step(dict(zip(live, replies, strict=True)))
            for slot, turn in zip(live, sampled, strict=True):
                turns[slot].append(turn)
                so_far = trajectories[slot]
                trajectories[slot] = Trajectory(so_far.opening, (*so_far.transitions, transitions[slot]))
        return turns
