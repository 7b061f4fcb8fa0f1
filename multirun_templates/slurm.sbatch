#!/usr/bin/env bash
# A sweep with each trial on all GPUs of all nodes, which resumes whenever Slurm requeues it:
#
#   sbatch --nodes=2 --gpus-per-node=4 --cpus-per-task=32 multirun_templates/slurm.sbatch template=thorough
#
# Submit it from a folder that all nodes share, with `tftexp` on the PATH. Words after the script are overrides.
# To carry on a sweep of an earlier job, add hydra.sweep.dir=multirun/slurm-<that job's id>.
#
#SBATCH --job-name=tftexp
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60

# Slurm requeues a pre-empted job by itself, but not one that reaches its time limit: hence the signal before it.
trap 'scontrol requeue "$SLURM_JOB_ID"' USR1

# A requeued job keeps its id, and so its folder. tftexp reads the nodes from Slurm's environment.
# Some versions of srun do not inherit --cpus-per-task. Without it, the job's --cpus-per-gpu or the site's default holds.
srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    tftexp train -m "hydra.sweep.dir=multirun/slurm-$SLURM_JOB_ID" "$@" &

# `wait` returns early for a trapped signal.
while wait $!; status=$?; kill -0 $! 2>/dev/null; do :; done
exit "$status"
