# Nearest neighbours: what followed the most similar stretches of a series' own past.
defaults:
  - base_knn
  - _self_

family: knn
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].
effects: auto              # How known covariates act in the linear forecast: multiplicative, additive or none.
base_weight: 3.0           # The base forecast counts as this many neighbours.

# What -m searches unless you give it a space. The first trial has the values here.
search:
  n_trials: 3
  params:
    model.neighbours.count: choice(20, 40, 80)

# docs/make_reference.py writes the rest of this file.
# How the stretches of a series' past are compared.
neighbours:
  # How many stretches are taken, or half of a shorter history's.
  count: 40
  # The steps of history that are searched.
  steps: 600
  # And at least this many horizons.
  horizons: 4
  # A stretch is as long as the horizon, but at least this many steps.
  least_pattern: 4
  # And at most this many.
  most_pattern: 48
  # A step's weight halves this often from the end of a stretch to its start.
  halvings: 3.0
  # Stretches are compared by their shape. A difference in level counts this much.
  level_weight: 0.1
  # The cost of one step of distance in the season, or a 24th of a long one, against the median distance.
  phase_weight: 0.5
  # The cost of being as old as the history.
  age_weight: 0.3
  # A series without negative values is compared in logarithms, after this share of its mean is added.
  log_offset: 0.1
