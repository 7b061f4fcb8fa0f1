defaults:
  - _self_
  - data: tourism_monthly
  - model: tft
  - trainer: default
  - callbacks: none
  - finish: default
  - ddp: default
  - mlflow: default
  - task: tft
  # The task's default search. It is a group of its own because other sweepers do not have these keys.
  - optional search: ${hydra/sweeper}/${task}
  - template: null
  - override hydra/sweeper: tftexp
  - override hydra/launcher: torchrun
  - override hydra/job_logging: stdout

# Seeds the sampler, the weights and the order of batches.
seed: 0

hydra:
  job:
    name: train
  help:
    app_name: tftexp
