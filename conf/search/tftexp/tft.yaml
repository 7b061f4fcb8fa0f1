# @package _global_
hydra:
  sweeper:
    n_trials: 8
    default_params:
      model.learning_rate: tag(log, interval(0.001, 0.03))
      model.hidden_size: choice(8, 16, 24, 32)
      model.dropout: choice(0.0, 0.1)
    # The defaults go first. They give the pruner a good curve to compare with, and the report its untuned model.
    enqueue:
      - {model.learning_rate: 0.01, model.hidden_size: 16, model.dropout: 0.0}
