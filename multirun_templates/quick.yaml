# @package _global_
# The default space, spelt out as a start for your own.
hydra:
  sweeper:
    n_trials: 5
    params:
      base: choice(linear, seasonal_naive, none)
      scaler: choice(error, standard)
      trainer.length_factor: choice(0.4, 1.0, 2.0)
      model.learning_rate: tag(log, interval(0.003, 0.03))
      model.hidden_size: choice(8, 16, 32)
      model.dropout: choice(0.0, 0.1, 0.3)
      model.context_factor: choice(0.5, 1.0, 3.0)
      model.inputs: choice(plain, relative, lagged)
