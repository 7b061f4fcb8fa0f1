defaults:
  - _self_
  - override hydra/sweeper: tftexp
  - override hydra/launcher: torchrun

learning_rate: 0.1
batch_size: 128
epochs: 5

ddp:
  nproc: 2

hydra:
  sweeper:
    direction: minimize
    n_trials: 8
    params:
      learning_rate: tag(log, interval(0.001, 1))
