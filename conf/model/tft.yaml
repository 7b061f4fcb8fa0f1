# The fields and their defaults are in docs/reference.md.
defaults:
  - base_model
  - _self_

# What `-m` searches unless the command line or a template gives a space.
search:
  n_trials: 8
  params:
    model.learning_rate: tag(log, interval(0.001, 0.03))
    model.hidden_size: choice(8, 16, 24, 32)
    model.dropout: choice(0.0, 0.1)
