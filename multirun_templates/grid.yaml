# @package _global_
# Every combination once, each trained to its end.
defaults:
  - override /hydra/sweeper/sampler: grid
  - override /hydra/sweeper/pruner: none

hydra:
  sweeper:
    # An upper limit: the sweep ends with the grid's last cell.
    n_trials: 1000
    params:
      model.learning_rate: choice(0.003, 0.01)
      model.hidden_size: choice(8, 16, 32)
