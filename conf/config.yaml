# The root of the config. Each entry chooses one file of the folder of that name; `model=NAME` chooses another.
defaults:
  - _self_
  - data: tourism_monthly
  # A model corrects a base forecast, in a scaler's units, from these features.
  - base: linear
  - scaler: error
  - features: default
  - model: tft
  - trainer: default
  - callbacks: none
  - finish: default
  - ddp: default
  - mlflow: default
  - task: tft
  # A ready sweep from multirun_templates/.
  - template: null
  # A file that may change anything above. It comes last, so only the command line overrides it.
  - experiment: null
  - override hydra/sweeper: tftexp
  - override hydra/launcher: torchrun
  - override hydra/job_logging: stdout

# Seeds the sampler, the weights and the order of batches. With -m, `seed=0,1,2` repeats each setting on each seed.
seed: 0
# Seconds for the whole command, finishing included. Null sets no limit.
time_limit: null

hydra:
  callbacks:
    run_folder:
      _target_: tftexp.runner.hydra.run_folder.CheckRunFolder
  job:
    name: train
  help:
    app_name: tftexp
    template: ${tftexp.help:}
