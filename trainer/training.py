"""A training run with its models loaded. `Training.experience` is Algorithm 1."""

from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from tqdm import tqdm

from ledger import Halted, Ledger, LedgerError
from ledger.events import Mode
from trainer.checkpoints import Checkpoints
from trainer.config import Config
from trainer.environments.pool import EnvironmentPool
from trainer.grpo import EpisodeGRPOTrainer
from trainer.policy import load_tokenizer, starting_model
from trainer.preemption import Preempted, Preemption
from trainer.reflection import load_reflector
from trainer.reflection.proposals import reflect_on, weakest_groups
from trainer.rollouts import Sampler
from trainer.seeds import tasks_for
from trainer.types import Generate, Group, Task
from trainer.validation import validation_is_due
from trainer.watchdog import Watchdog


class Training:
    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        pool: EnvironmentPool,
        tasks: Sequence[Task],
        validation: Sequence[tuple[Task, Mode]],
        checkpoints: Checkpoints,
        preemption: Preemption,
    ) -> None:
        self._config, self._ledger, self._tasks, self._validation = config, ledger, tasks, validation
        self._checkpoints, self._preemption = checkpoints, preemption
        self._watchdog = Watchdog(config.patience)
        torch.set_num_threads(config.threads or torch.get_num_threads())
        transformers.logging.disable_progress_bar()
        ledger.embedder.embed(["Loads the embedder, so that a wrong name shows before any training."])
        model = starting_model(config.policy.model, config.seed, checkpoints.folder)
        tokenizer = load_tokenizer(model)
        self._sampler = Sampler(config, ledger, pool, tokenizer)
        self._reflector = load_reflector(config.reflection, model)
        self._author = config.reflection.reflector or config.reflection.model or config.policy.model
        try:
            self._trainer = EpisodeGRPOTrainer(
                config, model, tokenizer, checkpoints.folder, self.experience, self._after_update
            )
        except (OSError, ValueError, ImportError) as error:
            raise LedgerError(f"Cannot set up the policy {config.policy.model!r}: {error}") from None

    def experience(self, step: int, generate: Generate) -> list[Group]:
        config, ledger = self._config, self._ledger
        self._validate()  # the starting policy, or one whose validation was cut short
        frozen = ledger.view

        # Stage 1: sample, with each selected skill injected at random.
        with self._preemption.interruptible():
            tasks = tasks_for(step, self._tasks, config.grpo.tasks_per_step, config.seed)
            groups = self._sampler.play(tasks, generate)
        ledger.record([rollout.episode for group in groups for rollout in group])

        # Stages 2 and 3: track; remove or retire; admit what reflection proposes; evict.
        with self._preemption.interruptible():
            weakest = weakest_groups(groups, config.reflection.groups)
            proposals = reflect_on(weakest, self._reflector, self._author, config.seed)
        closed = ledger.close_step(proposals.candidates, proposals.failures)

        self._watchdog.observe(frozen, groups, proposals, admitted=closed.admitted > 0)
        success, skills = closed.successes / closed.episodes, sum(closed.pools.values())
        self._progress.set_postfix_str(f"success {success:.0%}, library {skills}", refresh=False)

        # Stage 4: the trainer updates the policy on these.
        return groups

    def run(self, checkpoint: Path | None) -> None:
        self._progress = tqdm(total=self._config.steps, initial=self._ledger.step, unit="step", disable=False)
        try:
            with self._progress:
                self._trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
                self._validate()
        except Preempted:
            # An update is never cut short, so the weights are those of the last closed step.
            self._ledger.rewind(self._ledger.step, "stopped by SIGTERM")
            self._checkpoints.save(self._trainer.save_state_to)
            raise

    def _validate(self) -> None:
        if self._config.validation and validation_is_due(self._config, self._ledger):
            with self._preemption.interruptible():
                episodes = self._sampler.evaluate(self._validation, self._trainer.generate)
            self._ledger.record_evaluation(episodes, self._config.validation.split)

    def _after_update(self, step: int) -> None:
        self._progress.update()
        self._validate()
        last, alarm = step == self._config.steps, self._watchdog.alarm
        if last or alarm or step % self._config.checkpoints.every == 0:
            self._checkpoints.save(self._trainer.save_state_to)
        if alarm:
            raise Halted(f"Stopped after step {step}: {alarm}")
