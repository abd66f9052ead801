"""GRPO over multi-turn episodes in which each turn has its own prompt (Eq. 3).

All contact with private parts of TRL and transformers is in this file.
"""

import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import peft
import torch
from datasets import Dataset
from transformers import PreTrainedTokenizerBase, PrinterCallback, Trainer, TrainerCallback
from trl.models.utils import disable_gradient_checkpointing
from trl.trainer.grpo_config import GRPOConfig
from trl.trainer.grpo_trainer import GRPOTrainer
from trl.trainer.utils import pad, use_adapter

from ledger import Halted
from trainer.config import Config, LoraConfig
from trainer.objective import WeightedTurn, batches, weighted_turns
from trainer.types import Generate, Group, Turn

Batch = dict[str, torch.Tensor]


def trl_arguments(config: Config, folder: Path) -> GRPOConfig:
    grpo, policy, cuda = config.grpo, config.policy, torch.cuda.is_available()
    bf16 = cuda and torch.cuda.is_bf16_supported()
    vllm: dict[str, Any] = {}
    if config.vllm:
        vllm = {
            "use_vllm": True,
            "vllm_mode": config.vllm.mode,
            "vllm_server_base_url": config.vllm.server_url,
            "vllm_gpu_memory_utilization": config.vllm.gpu_memory_utilization,
            "vllm_max_model_length": policy.max_prompt_tokens + policy.max_reply_tokens,
        }
    arguments = GRPOConfig(
        output_dir=str(folder),
        seed=config.seed,
        use_cpu=not cuda,
        bf16=bf16,
        # Weights that are trained stay in single precision: bf16 would round small updates away.
        model_init_kwargs={
            "dtype": torch.bfloat16 if bf16 and config.lora else torch.float32,
            "device_map": None,
        },
        gradient_checkpointing=grpo.gradient_checkpointing,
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
        vllm_importance_sampling_mode="token_truncate",
        router_aux_loss_coef=0.0,
        disable_dropout=True,
        ignore_data_skip=True,
        save_strategy="no",
        logging_steps=grpo.passes,
        report_to="none",
        disable_tqdm=True,
        **vllm,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # TRL refuses one process on several GPUs
    return arguments


def _lora(config: LoraConfig) -> peft.LoraConfig:
    modules = config.modules or "all-linear"
    return peft.LoraConfig(
        task_type="CAUSAL_LM", r=config.rank, lora_alpha=config.alpha, target_modules=modules
    )


class EpisodeGRPOTrainer(GRPOTrainer):
    """`experience(step, generate)` plays a step's groups. `after_update(step)` follows its last pass."""

    args: Any
    model: Any

    def __init__(
        self,
        config: Config,
        model: str,
        tokenizer: PreTrainedTokenizerBase,
        folder: Path,
        experience: Callable[[int, Generate], Sequence[Group]],
        after_update: Callable[[int], None],
    ) -> None:
        # Tasks come from `experience`. A chat-shaped placeholder makes TRL stop at the end of a turn.
        placeholder = {"prompt": [[{"role": "user", "content": ""}]] * config.grpo.tasks_per_step}
        super().__init__(
            model,
            reward_funcs=_unused_reward,
            args=trl_arguments(config, folder),
            train_dataset=Dataset.from_dict(placeholder),
            processing_class=tokenizer,
            peft_config=_lora(config.lora) if config.lora else None,
            callbacks=[_AfterLastPass(config.grpo.passes, after_update)],
        )
        self.remove_callback(PrinterCallback)
        self._config, self._experience = config, experience
        self._batches: list[Batch] = []
        self._row_weights: torch.Tensor | None = None

    def generate(self, prompts: Sequence[list[int]]) -> list[Turn]:
        size = len(prompts) if self.use_vllm else self._config.policy.generation_batch
        turns: list[Turn] = []
        for start in range(0, len(prompts), size):
            chunk = list(prompts[start : start + size])
            # The last argument must be 1: in server mode, TRL keeps only every nth prompt.
            replies, logprobs, _ = self._generate_single_turn(chunk, None, {}, 1)  # type: ignore[no-untyped-call]
            turns += map(Turn, chunk, replies, logprobs or [None] * len(chunk))
        return turns

    def training_step(
        self, model: torch.nn.Module, inputs: Any, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """One pass over the step's episodes, with a backward for each batch of turns."""
        finished_steps, finished_passes = divmod(self.state.global_step, self.num_iterations)
        model.train()
        if finished_passes == 0:
            turns = weighted_turns(self._experience(finished_steps + 1, self.generate))
            tokens = sum(len(item.turn.reply) for item in turns)
            self._batches = [
                self._batch(items, tokens) for items in batches(turns, self._config.grpo.batch_tokens)
            ]
        total = torch.zeros((), device=self.accelerator.device)
        for batch in self._batches:
            self._row_weights = batch["row_weights"]
            with self.compute_loss_context_manager():
                loss = self.compute_loss(model, batch)
            self.accelerator.backward(loss)
            total += loss.detach()
        if not total.isfinite():
            raise Halted(
                f"The loss of step {finished_steps + 1} is not finite. Lower grpo.learning_rate in a new run."
            )
        return total

    def save_state_to(self, folder: Path) -> None:
        """Weights, optimiser and schedule, as `train(resume_from_checkpoint=folder)` reads them."""
        self.args.output_dir = str(folder)
        Trainer._save_checkpoint(self, self.model, None)
        nested = folder / f"checkpoint-{self.state.global_step}"
        for item in nested.iterdir():
            shutil.move(item, folder)
        nested.rmdir()

    def _get_per_token_logps_and_entropies(self, *args: Any, **kwargs: Any) -> Any:
        """Weigh each row of TRL's loss, KL included, by scaling the gradient that reaches its tokens.

        TRL's own mask cannot carry the weight, as it also scales vLLM's importance ratio.
        """
        outputs = super()._get_per_token_logps_and_entropies(*args, **kwargs)
        if outputs[0].requires_grad:
            weights = self._row_weights
            outputs[0].register_hook(lambda gradient: (gradient * weights).to(gradient.dtype))
        return outputs

    def _batch(self, items: Sequence[WeightedTurn], tokens: int) -> Batch:
        def padded(rows: Sequence[Sequence[float]], value: Any, side: str) -> torch.Tensor:
            return pad([torch.tensor(row) for row in rows], value, side)

        prompts, replies = [item.turn.prompt for item in items], [item.turn.reply for item in items]
        batch = {
            "prompt_ids": padded(prompts, self._tokenizer.pad_token_id, "left"),
            "prompt_mask": padded([[1] * len(row) for row in prompts], 0, "left"),
            "completion_ids": padded(replies, self._tokenizer.pad_token_id, "right"),
            "completion_mask": padded([[1] * len(row) for row in replies], 0, "right"),
            "advantages": torch.tensor([item.advantage for item in items]),
            "row_weights": torch.tensor([[item.weight * tokens] for item in items]),
            "num_items_in_batch": torch.tensor(float(tokens)),
        }
        if self.use_vllm:
            # vLLM gives None for a log-probability that it could not compute; TRL leaves NaN uncorrected.
            sampled = [
                [torch.nan if each is None else each for each in item.turn.logprobs or []] for item in items
            ]
            batch["sampling_per_token_logps"] = padded(sampled, 0.0, "right")
        batch = {name: tensor.to(self.accelerator.device) for name, tensor in batch.items()}
        with (
            torch.no_grad(),
            disable_gradient_checkpointing(self.model, self.args.gradient_checkpointing_kwargs),
        ):
            if self.num_iterations > 1:
                batch["old_per_token_logps"] = self._logps(self.model, batch)
            if self.beta:
                # Under LoRA, the reference is the policy with its adapter switched off.
                with use_adapter(self.model, None) if self.ref_model is None else nullcontext():
                    batch["ref_per_token_logps"] = self._logps(self.ref_model or self.model, batch)
        return batch

    def _logps(self, model: torch.nn.Module, batch: Batch) -> torch.Tensor:
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)
        logps: torch.Tensor = self._get_per_token_logps_and_entropies(
            model, ids, mask, batch["completion_ids"].size(1)
        )[0]
        return logps


class _AfterLastPass(TrainerCallback):
    def __init__(self, passes: int, action: Callable[[int], None]) -> None:
        self._passes, self._action = passes, action

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, passes_into_next = divmod(state.global_step, self._passes)
        if passes_into_next == 0:
            self._action(step)


def _unused_reward(**_: Any) -> list[float | None]:
    raise AssertionError("TRL demands a reward function, but rewards come with the episodes.")
