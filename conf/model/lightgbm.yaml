# Gradient-boosted trees. The trainer and callbacks groups do not apply to them.
defaults:
  - base_lightgbm
  - _self_

family: lightgbm
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].

effects: auto              # How known covariates act in the linear forecast: multiplicative, additive or none.

num_iterations: 800        # The most boosting rounds. Validation chooses among all, a half, ... and a 16th of them.
learning_rate: 0.08
num_leaves: 63
min_data_in_leaf: 40
feature_fraction: 0.3      # The share of the features that each tree may use.
lambda_l2: 0.0
extra_trees: true          # Split at random thresholds, which makes it harder to memorise single periods.
max_rows: 80000            # The most training examples to draw. Each is one step of one window.

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 5
  params:
    model.learning_rate: tag(log, interval(0.03, 0.15))
    model.num_leaves: choice(15, 31, 63, 127)
    model.min_data_in_leaf: choice(20, 40, 160)
