# @package _global_
defaults:
  - override /hydra/sweeper: tftexp  # Changed from optuna.

hydra:
  sweeper:
    _target_: hydra_plugins.hydra_optuna_sweeper.optuna_sweeper.OptunaSweeper
    direction: maximize
    n_trials: 6
    params:
      model.optimizer.lr: tag(log, interval(0.0001, 0.1))
      model.width: choice(16, 32, 64)
