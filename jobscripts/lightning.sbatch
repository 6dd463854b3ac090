#!/bin/bash
# Lightning on several nodes. Under Slurm it wants srun to start one task for each device.
# From the repository's root:
#
#     sbatch [--gpus-per-node=4 --ntasks-per-node=4] jobscripts/lightning.sbatch [--epochs N]
#
#SBATCH --job-name=lightning
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --mem-per-cpu=2G
#SBATCH --time=10
set -euo pipefail

run=results/lightning-$SLURM_JOB_ID.${SLURM_RESTART_COUNT:-0}

# The report is wanted most when the job failed. The job's status stays that of srun.
trap 'hpcprof report "$run" || true' EXIT
# Since Slurm 22.05, srun may not inherit --cpus-per-task.
srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    hpcprof run -o "$run" examples/lightning_train.py \
    --nodes "$SLURM_JOB_NUM_NODES" --devices "$SLURM_NTASKS_PER_NODE" "$@"
