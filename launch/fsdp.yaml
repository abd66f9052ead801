# The processes share the weights, gradients and optimiser. It needs a [vllm] table. See docs/scale.md.
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: bf16
num_machines: 1
num_processes: 2
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  # A checkpoint is then an ordinary model, which `trainer eval` loads.
  fsdp_state_dict_type: FULL_STATE_DICT
  # trainer/models/sharding.py saves the host memory. With this on, only the first process would load real
  # weights for the embedder.
  fsdp_cpu_ram_efficient_loading: false
