# @package _global_
# The default space, spelt out as a start for your own. All of its keys are searched, and all of its trials run.
hydra:
  sweeper:
    n_trials: 8
    params:
      trainer.length_factor: choice(0.4, 1.0, 3.0)
      model.learning_rate: tag(log, interval(0.001, 0.03))
      model.hidden_size: choice(8, 16, 24, 32)
      model.dropout: choice(0.0, 0.1, 0.3)
      model.context_factor: choice(0.5, 1.0)
      model.inputs: choice(plain, relative, lagged)
      model.effects: choice(auto, additive, none)
