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

# docs/make_reference.py writes the rest of this file.
# How the examples are drawn, and the spread is fitted.
boosting:
  # The loss is quadratic up to this error, in the scaler's units.
  huber: 0.25
  max_bin: 63
  # Each doubling of the rounds must save this share of the validation loss.
  least_gain: 0.003
  # The scaled target is cut off here.
  target_limit: 30.0
  # The steps of the horizon that are drawn from each window.
  steps_per_window: 8
  # A small table gives at most this many examples for each of its steps.
  rows_per_point: 8
  # Origins are drawn as a uniform number to this power, which favours later ones.
  recency: 0.7
  # The spread is fitted to errors after this share of each series, made by trees that have not seen those steps.
  late: 0.7
  # Those trees get this share of the rounds.
  held_out_rounds: 0.3
  spread_rounds: 60
  spread_leaves: 15
  spread_leaf_rows: 200
  spread_rate: 0.08
  # An update draws this share of the examples.
  update_rows: 0.25
  update_rounds: 30
  update_recency: 0.3
