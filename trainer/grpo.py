"""GRPO over episodes of many turns (Eq. 3), with the imitation loss or SDAR's.

It leans on private parts of TRL and transformers, as do models/sharding.py and engines/cached.py.
"""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
import trl.trainer.utils
from datasets import Dataset
from torch.nn.parallel import DistributedDataParallel
from transformers import PrinterCallback, Trainer
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import use_adapter

from ledger import Halted
from trainer.config import Config
from trainer.engines.cached import engine_for
from trainer.engines.types import Engine
from trainer.engines.vllm import starting_vllm, training_engine, vllm_arguments
from trainer.imitation import imitated_rows, sdar_rows, teacher_rows
from trainer.models.policy import freeze, load_tokenizer, lora_settings, setting_up, training_dtype, uses_bf16
from trainer.models.sharding import loading_sharded
from trainer.models.tensors import Batch, model_inputs, moved, padded, sampled_logprobs
from trainer.objective import TokenRow, batches, dealt, merged, mini_batches, weighted_rows
from trainer.runtime.folders import guarded
from trainer.runtime.loading import loading_checkpoint
from trainer.runtime.ranks import Ranks
from trainer.runtime.seeds import seed_for
from trainer.types import Group, TokenTurn

# Elsewhere than on a GPU, TRL would compute logits for the prompts' tokens too, and throw them away. This
# name decides nothing else in that module.
trl.trainer.utils._use_triton = lambda device: True  # type: ignore[attr-defined]

SDAR_SHARPNESS = 5.0
"""Of the gate: SDAR's beta."""


class _MiniBatch(NamedTuple):
    """This rank's batches for one update."""

    sampled: list[Batch]
    imitated: list[Batch]


def common_arguments(config: Config, folder: Path) -> dict[str, Any]:
    """Those of any TRL trainer."""
    if "tensorboard" in config.report_to:
        os.environ.setdefault("TENSORBOARD_LOGGING_DIR", str(folder / "tensorboard"))
    return {
        "output_dir": str(folder),
        "seed": config.seed,
        "use_cpu": not torch.cuda.is_available(),
        "bf16": uses_bf16(config),
        "model_init_kwargs": {"dtype": training_dtype(config), "device_map": None},
        "gradient_checkpointing": config.grpo.gradient_checkpointing,
        "ddp_find_unused_parameters": False,
        "save_strategy": "no",
        "report_to": config.report_to or "none",
        "run_name": f"{config.title}, seed {config.seed}",
        "disable_tqdm": True,
    }


def save_state(trainer: Any, folder: Path, ranks: Ranks) -> None:
    """Weights, optimiser and schedule, as `train(resume_from_checkpoint=folder)` reads them."""
    trainer.args.output_dir = str(folder)
    ranks.each(guarded, folder, Trainer._save_checkpoint, trainer, trainer.model, None)
    if ranks.is_rank_zero:
        nested = folder / f"checkpoint-{trainer.state.global_step}"
        for item in nested.iterdir():
            shutil.move(item, folder)
        nested.rmdir()


def trl_arguments(config: Config, folder: Path) -> GRPOConfig:
    grpo, policy = config.grpo, config.policy
    arguments = GRPOConfig(
        **common_arguments(config, folder),
        max_steps=config.steps * grpo.passes,
        num_iterations=grpo.passes,
        num_generations=grpo.group_size,
        per_device_train_batch_size=grpo.tasks_per_step * grpo.group_size,
        learning_rate=grpo.learning_rate,
        lr_scheduler_type="constant",
        max_grad_norm=grpo.max_grad_norm,
        beta=grpo.kl_weight,
        epsilon=grpo.clip,
        temperature=policy.temperature,
        max_completion_length=policy.max_reply_tokens,
        # With these, TRL's loss is a plain sum over tokens of the terms of Eq. 3.
        loss_type="dapo",
        use_bias_correction_kl=False,
        router_aux_loss_coef=0.0,
        disable_dropout=True,
        **vllm_arguments(config),
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # TRL refuses one process on several GPUs
    return arguments


class EpisodeGRPOTrainer(GRPOTrainer):
    """TRL's loss, optimiser and checkpoints without its loop: the caller samples, and calls `update`.

    Every rank makes the same calls. With a `checkpoint`, it goes on from that, after `step`.
    """

    args: Any
    model: Any
    optimizer: Any
    lr_scheduler: Any

    def __init__(
        self,
        config: Config,
        model: str,
        folder: Path,
        ranks: Ranks,
        checkpoint: Path | None = None,
        step: int | None = None,
    ) -> None:
        self.tokenizer = ranks.own(load_tokenizer, model)
        # TRL demands a data set. A chat-shaped one makes it stop at the end of a turn.
        rows = [[{"role": "user", "content": ""}]] * config.grpo.tasks_per_step * ranks.count
        with setting_up(config), starting_vllm(config), loading_sharded(self):
            super().__init__(
                model,
                reward_funcs=_unused_reward,
                args=trl_arguments(config, folder),
                train_dataset=Dataset.from_dict({"prompt": rows}),
                processing_class=self.tokenizer,
                peft_config=lora_settings(config.lora),
            )
        freeze(self.model, config.policy.frozen_layers)
        self.remove_callback(PrinterCallback)
        # TRL gathers a metric for each row, and ranks have batches of different sizes. It skips NaN.
        gather, widened = self.accelerator.gather, self.accelerator.pad_across_processes
        self.accelerator.gather = lambda values: gather(widened(values, pad_index=torch.nan))
        self._config, self._ranks, self._steps_done = config, ranks, step
        self._in_hand: Batch = {}
        self._engine_step: int | None = None
        with loading_checkpoint(checkpoint) if checkpoint else nullcontext():
            self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)

    def _inner_training_loop(self, *_: Any, resume_from_checkpoint: str | None, **__: Any) -> Any:  # type: ignore[override]
        """Only what comes before the loop, so that `train` returns with all in place for `update`."""
        steps, self.current_gradient_accumulation_steps = self.args.max_steps, 1
        self.accelerator.free_memory()
        self._init_training_state(steps, 1, steps, resume_from_checkpoint, None)
        self._prepare_for_training(steps, None, resume_from_checkpoint)  # type: ignore[no-untyped-call]
        # A branch may have another rate than the optimiser and the schedule that were just loaded.
        for group in self.optimizer.param_groups:
            group["lr"] = group["initial_lr"] = self.args.learning_rate
        self.lr_scheduler.base_lrs = [self.args.learning_rate] * len(self.optimizer.param_groups)
        if self._steps_done is not None:  # or another number of passes
            self.state.global_step = self._steps_done * self.num_iterations
        self.callback_handler.on_train_begin(self.args, self.state, self.control)

    def update(self, groups: Sequence[Group]) -> None:
        """Eq. 3 on one step's episodes, of which every rank is given all."""
        step = self.state.global_step // self.num_iterations + 1
        mini_batches, metrics = self._planned(groups, step), self._metrics["train"]
        self.model_wrapped.train()
        for _ in range(self.num_iterations):
            own = torch.stack([self._optimise(each) for each in mini_batches]).mean(0)
            loss, imitation_loss = map(sum, zip(*self._ranks.each(own.tolist), strict=True))
            if not math.isfinite(loss + imitation_loss):
                raise Halted(f"The loss of step {step} is not finite. Lower grpo.learning_rate in a new run.")
            metrics["loss"].append(loss / self._ranks.count)
            if any(each.imitated for each in mini_batches):
                metrics["sdar_loss" if self._config.sdar_weight else "imitation_loss"].append(imitation_loss)
            self.lr_scheduler.step()
            self.state.global_step += 1
        self.log({"mini_batches": len(mini_batches), "learning_rate": self.args.learning_rate})

    def engine(self) -> Engine:
        """It samples from the present weights. All ranks ask together."""
        if self._engine_step != self.state.global_step:
            self._ranks.each(self._engine.refresh)
            self._engine_step = self.state.global_step
        return self._engine

    def close(self) -> None:
        if self._engine_step is not None:
            self._engine.close()
        self.callback_handler.on_train_end(self.args, self.state, self.control)

    def report(self, metrics: Mapping[str, float]) -> None:
        """Send figures to `report_to`, at the present step."""
        Trainer.log(self, dict(metrics))

    def log_probabilities(self, turns: Sequence[TokenTurn]) -> tuple[list[float], list[float]]:
        """Of the replies' tokens, as the loss sees them: under the policy, and under the KL reference."""
        batch = self._prepared([TokenRow([turn]) for turn in turns], 1, with_old=True)
        kept = batch["tool_mask"].bool()
        return batch["old_per_token_logps"][kept].tolist(), batch["ref_per_token_logps"][kept].tolist()

    def save_state_to(self, folder: Path) -> None:
        save_state(self, folder, self._ranks)

    @cached_property
    def _engine(self) -> Engine:
        if self._config.vllm:
            return training_engine(self, self._config)
        return engine_for(self.model, self.eos_token_ids, self._config.policy)

    def _planned(self, groups: Sequence[Group], step: int) -> list[_MiniBatch]:
        """Mini-batches are formed before the ranks share them, and all are scored before any update."""
        rows, imitated = weighted_rows(groups), imitated_rows(groups, self.tokenizer, self._config)
        imitated += sdar_rows(groups, self.tokenizer, self._config)
        seed = seed_for(self._config.seed, "mini-batches", step)
        planned: list[_MiniBatch] = []
        for sampled, copied in mini_batches(rows, imitated, self._config.grpo.mini_batch, seed):
            # With no KL term, a row without an advantage has no gradient.
            sampled = merged([row for row in sampled if row.advantage or self.beta] or sampled[:1])
            tokens = sum(len(turn.reply) for row in sampled for turn in row.turns)
            off_policy = bool(planned) or self.num_iterations > 1
            planned.append(
                _MiniBatch(
                    [self._prepared(each, tokens, off_policy) for each in self._share_of(sampled)],
                    [self._to_imitate(each) for each in self._share_of(merged(copied))],
                )
            )
        return planned

    def _share_of(self, rows: Sequence[TokenRow]) -> list[list[TokenRow]]:
        return dealt(batches(rows, self._config.grpo.batch_tokens), self._ranks.index, self._ranks.count)

    def _prepared(self, rows: Sequence[TokenRow], tokens: int, with_old: bool) -> Batch:
        """On the CPU, so that the device holds one batch at a time, however long the episodes are."""
        batch = padded(rows, self.tokenizer.pad_token_id)
        batch["row_weights"] *= tokens
        batch["num_items_in_batch"] = torch.tensor(float(tokens))
        if self.use_vllm:
            batch["sampling_per_token_logps"] = sampled_logprobs(rows)
        with (
            torch.no_grad(),
            disable_gradient_checkpointing(self.model, self.args.gradient_checkpointing_kwargs),
        ):
            if with_old:
                batch["old_per_token_logps"] = self._scored(self.model, batch)[0].cpu()
            if self.beta:
                # Under LoRA, the reference is the policy with its adapter switched off.
                with use_adapter(self.model, None) if self.ref_model is None else nullcontext():
                    batch["ref_per_token_logps"] = self._scored(self.ref_model or self.model, batch)[0].cpu()
        return batch

    def _to_imitate(self, rows: Sequence[TokenRow]) -> Batch:
        """SDAR's teacher is the policy as it was before the step's first update."""
        batch = padded(rows, self.tokenizer.pad_token_id)
        if self._config.sdar_weight:
            taught = padded(teacher_rows(rows), self.tokenizer.pad_token_id)
            with (
                torch.no_grad(),
                disable_gradient_checkpointing(self.model, self.args.gradient_checkpointing_kwargs),
            ):
                scores = self._scored(self.model, taught)[0].cpu()[taught["tool_mask"].bool()]
            replies = batch["tool_mask"].bool()
            batch["teacher_logps"] = scores.new_zeros(replies.shape).masked_scatter(replies, scores)
        return batch

    def _optimise(self, mini_batch: _MiniBatch) -> torch.Tensor:
        """One step of the optimiser. Returns this rank's part of TRL's loss, and of the imitation loss."""
        model, losses = self.model_wrapped, torch.zeros(2, device=self.accelerator.device)
        work = [(1, batch) for batch in mini_batch.imitated] + [(0, batch) for batch in mini_batch.sampled]
        for number, (imitates, batch) in enumerate(work, 1):
            with self._held_back(model) if number < len(work) else nullcontext():
                self._in_hand = moved(batch, self.accelerator.device)
                with self.compute_loss_context_manager():
                    loss = (
                        self._imitation_loss(model) if imitates else self.compute_loss(model, self._in_hand)
                    )
                # The ranks' gradients are averaged, which TRL's loss allows for.
                self.accelerator.backward(loss * (self._ranks.count if imitates else 1))
            losses[imitates] += loss.detach()
        norm = self.accelerator.clip_grad_norm_(model.parameters(), self.args.max_grad_norm or math.inf)
        self._metrics["train"]["grad_norm"].append(norm.item())
        self.optimizer.step()
        model.zero_grad()
        return losses

    def _held_back(self, model: torch.nn.Module) -> AbstractContextManager[Any]:
        """FSDP reduces after every batch, as holding back would need room for the whole gradient."""
        return (
            self.accelerator.no_sync(model) if isinstance(model, DistributedDataParallel) else nullcontext()
        )

    def _imitation_loss(self, model: torch.nn.Module) -> torch.Tensor:
        """Plain likelihood, with no ratio, clip or KL. SDAR's gates each token by its teacher's lead."""
        logps, weights = self._scored(model, self._in_hand)[0], self._in_hand["row_weights"]
        if (teacher := self._in_hand.get("teacher_logps")) is None:
            return -(logps * weights).sum()
        gap = teacher - logps
        return (torch.sigmoid(SDAR_SHARPNESS * gap.detach()) * gap * weights).sum()

    def _get_per_token_logps_and_entropies(self, model: torch.nn.Module, *_: Any, **__: Any) -> Any:
        """Weigh each row of TRL's loss, KL included, by scaling the gradient that reaches its tokens.

        TRL's own mask cannot carry the weight, as it also scales vLLM's importance ratio.
        """
        logps, entropies = self._scored(model, self._in_hand)
        weights = self._in_hand["row_weights"]
        logps.register_hook(lambda gradient: (gradient * weights).to(gradient.dtype))
        return logps, entropies, None

    def _scored(self, model: torch.nn.Module, batch: Batch) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The log-probabilities of the completions' tokens, and for the policy the entropies there."""
        with self.accelerator.autocast():
            output = model(**moved(model_inputs(batch), self.accelerator.device), fused_lm_head=True)
        start = -batch["completion_ids"].size(1)
        return output.log_probs[:, start:], None if output.entropy is None else output.entropy[:, start:]


def _unused_reward(**_: Any) -> list[float | None]:
    raise AssertionError("TRL demands a reward function, but rewards come with the episodes.")
