# No model: the base forecast alone, with intervals from its own past errors.
defaults:
  - base_none
  - _self_

family: none
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].
effects: auto              # How known covariates act in the linear forecast: multiplicative, additive or none.

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 3
  params:
    model.pooling: choice(0.0, 0.25, 1.0)
