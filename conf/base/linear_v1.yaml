# A linear forecast that knows no covariates and no outliers. Sweeps that began with version 0.1 use it.
# docs/make_reference.py writes the rest of this file.
name: linear_v1
# How much history is read, and which cycles it is taken to have.
cycles:
  # Whether weekly data get a profile of 52 weeks. From two or three years of history it is mostly noise.
  weekly_profile: false
  # A longer season gets no profile, unless the horizon covers much of it. It takes the place of the long cycle, and is
  # read only around the steps to forecast, so that its length costs nothing. So is a long cycle of over seven times
  # this. 0 is no limit.
  most_season: 288
  # The history that is summarised has at least this many seasons.
  least_seasons: 8
  # It has at least this many steps.
  least_steps: 96
  # It has at least this many horizons.
  least_horizons: 2
  # How many earlier years of daily data are read.
  daily_repeats: 2
  # How many earlier long cycles of other data are read.
  repeats: 4
  # A point of the year is compared with the steps before it, over the year divided by this.
  reference_parts: 13
# Each window's level, seasonal profile and typical error.
profile:
  # In the seasonal profile, each season has this share of the weight of the one after it.
  season_decay: 0.7
  # The deviation from the level is measured over two seasons, or over this many steps if that is more.
  recent_steps: 12
  # The change over one season, as a share of the level, when no two observations are a season apart.
  assumed_change: 0.05
  # As a share of the largest value. It keeps both scales above zero on a flat stretch.
  scale_floor: 1.0e-06
  # After a flat stretch, the output scale is this share of the mean change in all the earlier history.
  flat_share: 0.1
  # How much of the input scale is added to the output scale.
  seasonal_share: 0.02
  # The same without a season, where the change of one step understates the error over a whole horizon.
  non_seasonal_share: 0.5
regressors:
  # A classical forecast of each window from its own past.
  theta:
    # In the seasonal indices, each season has this share of the weight of the one after it.
    season_decay: 0.85
    # The same for each step in the drift.
    drift_decay: 0.97
    # The same for each step in the errors by which the smoothing rates are weighted.
    error_decay: 0.96
    # The share of the drift that goes on over the horizon.
    drift_kept: 0.7
    # The level is smoothed over this many steps.
    smoothed_steps: 36
    # The smoothing rates that are averaged.
    rates: [0.05, 0.15, 0.3, 0.6, 0.98]
  # Fit a growth that all series share. Without it, each series' own trend is extrapolated too far.
  growth: true
  # In output scales: the largest level to which growth is taken to be proportional.
  growth_limit: 5.0
regression:
  # The fit reads about this many points.
  points: 200000
  least_windows: 1024
  most_windows: 8192
  # The strength of the prior, in independent windows.
  ridge: 6.0
  # The prior weight of the Theta forecast.
  theta_prior: 0.5
  # That of the long cycle's likely deviation.
  long_cycle_prior: 1.0
  # That of the usual median, times the share of zeros. Every other regressor's is 0.
  sparse_prior: 1.0
  # Each step of the horizon borrows from its neighbours, as far as this share of its distance from the origin.
  pooling: 0.0
