# @package _global_
# The default sweep, spelt out as a start for your own.
hydra:
  sweeper:
    n_trials: 8
    params:
      model.learning_rate: tag(log, interval(0.001, 0.03))
      model.hidden_size: choice(8, 16, 24, 32)
      model.dropout: choice(0.0, 0.1)
