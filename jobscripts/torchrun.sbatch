#!/bin/bash
# PyTorch on several nodes: srun starts one torchrun a node, which starts the ranks.
# From the repository's root:
#
#     sbatch [--gpus-per-node=4] jobscripts/torchrun.sbatch [--epochs N]
#
#SBATCH --job-name=ddp
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=10
set -euo pipefail

ranks_per_node=${RANKS_PER_NODE:-${SLURM_GPUS_ON_NODE:-2}}
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000)) # jobs that share a node must not share a port
run=results/ddp-$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}

# The report is wanted most when the job failed. The job's status stays that of srun.
trap 'hpcprof report "$run" || true' EXIT
# Since Slurm 22.05, srun may not inherit --cpus-per-task.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    hpcprof run -o "$run" \
    torchrun --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "$ranks_per_node" \
    --rdzv-backend c10d --rdzv-endpoint "${nodes[0]}:$port" --rdzv-id "$SLURM_JOB_ID" \
    examples/ddp_train.py "$@"
