#!/usr/bin/env bash
# Usage: sbatch --nodes=2 --gpus-per-node=8 launch/slurm.sh launch/fsdp.yaml alfworld --out runs/alfworld
# After the accelerate config come the arguments of `trainer run`. See docs/scale.md.
# MAIN_PROCESS_PORT changes the port on which the nodes meet.
#
#SBATCH --job-name=skill-ledger
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
# All of the node's memory, which --exclusive alone does not grant. Where that is not allowed, give --mem.
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:TERM@600
set -uo pipefail

accelerate_config=$1
shift
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
# By default torch kills the ranks 30 s after SIGTERM, which is too soon to end an update and save.
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=570

srun --kill-on-bad-exit=0 bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' accelerate \
    --config_file "$accelerate_config" \
    --num_machines "$SLURM_NNODES" \
    --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$first_node" \
    --main_process_port "${MAIN_PROCESS_PORT:-29500}" \
    --module trainer run "$@" &
training=$!

# Without --batch or --full, scancel signals the job's steps and not this script.
stopped=
trap '[[ $stopped ]] || scancel --signal=TERM "$SLURM_JOB_ID"; stopped=yes' TERM
until wait "$training"; status=$?; ! kill -0 "$training" 2> /dev/null; do :; done

# SLURM requeues a pre-empted job itself, and shows a cancelled one as COMPLETING. What is left is the
# warning before the time limit.
if [[ $stopped && $status != 0 && $(squeue --noheader --jobs "$SLURM_JOB_ID" --format %T) == RUNNING ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
