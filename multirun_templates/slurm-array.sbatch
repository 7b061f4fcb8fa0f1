#!/usr/bin/env bash
# One sweep for all tasks of a job array. Each task runs its own trials on its own GPUs, whenever Slurm starts it:
#
#   sbatch --array=0-7 --gpus-per-node=1 --cpus-per-task=8 multirun_templates/slurm-array.sbatch \
#       hydra.sweeper.n_trials=200 hydra.sweeper.storage=postgresql+psycopg://me@db/optuna \
#       mlflow.tracking_uri=http://mlflow:5000
#
# Submit it from a folder that all nodes share, with `tftexp` on the PATH. Words after the script are overrides.
# SQLite is safe on one machine only, so name a PostgreSQL database and an MLflow server.
# To add tasks to the sweep of an earlier array, add hydra.sweep.dir=multirun/slurm-<that array's id>.
#
#SBATCH --job-name=tftexp
#SBATCH --ntasks-per-node=1
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# A task that is pre-empted, or that reaches its time limit, leaves its trial to the others.
# Some versions of srun do not inherit --cpus-per-task.
exec srun ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \
    tftexp train -m hydra.sweeper.join=true "hydra.sweep.dir=multirun/slurm-$SLURM_ARRAY_JOB_ID" "$@"
