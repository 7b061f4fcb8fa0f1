# @package _global_
# More trials over more settings, and a larger ensemble.
finish:
  ensemble: 5

hydra:
  sweeper:
    n_trials: 20
    params:
      base: choice(linear, seasonal_naive, none)
      scaler: choice(error, standard, robust)
      trainer.length_factor: choice(0.4, 1.0, 3.0, 6.0)
      model.learning_rate: tag(log, interval(0.002, 0.03))
      model.hidden_size: choice(8, 16, 32)
      model.dropout: choice(0.0, 0.1, 0.3)
      model.context_factor: choice(0.5, 1.0, 3.0)
      model.inputs: choice(plain, relative, lagged)
      model.effects: choice(auto, additive, none)
      model.optimizer: choice(adam, adamw)
      model.weight_decay:
        space: tag(log, interval(0.01, 1.0))
        when: {model.optimizer: adamw}
    enqueue:
      - base: linear
        scaler: error
        trainer.length_factor: 1.0
        model.learning_rate: 0.01
        model.hidden_size: 16
        model.dropout: 0.1
        model.context_factor: 1.0
        model.inputs: relative
        model.effects: auto
        model.optimizer: adam
