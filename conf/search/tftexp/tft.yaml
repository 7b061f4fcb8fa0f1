# @package _global_
hydra:
  sweeper:
    n_trials: 8
    default_params:
      model.learning_rate: tag(log, interval(0.002, 0.04))
      model.hidden_size: choice(8, 16, 24, 32)
      model.dropout: choice(0.0, 0.1)
