# The inputs of sweeps that began with version 0.1.
# docs/make_reference.py writes the rest of this file.
name: v1
# A network's inputs that come from the target: the base forecast, the value a season earlier, the known covariates'
# joint effect, the deviation in earlier long cycles, the length of a short history, and for sub-daily data the lags.
# One that training cannot show is left out.
inputs: [base, season_earlier]
# The default context has this many seasons, or one horizon if that is more.
context_seasons: 2
least_context: 12
most_context: 96
# The lags include the mean and the least of this many seasons.
seasons_back: 7
# From this many observations on, a history no longer counts as short.
full_history: 28
# The share of training windows that get a short history, as a new series would have.
cut_share: 0.05
# With a shorter training period, the time of year only tells dates apart, so it is left out.
days_for_year: 0
# The same for the day of the month.
days_for_month: 0
# An embedding's size is this times the number of categories to `embedding_power`, as in pytorch-forecasting.
embedding_factor: 1.6
embedding_power: 0.56
# A narrower one could not tell values apart after a layer norm.
least_embedding: 4
# The columns that LightGBM reads.
trees:
  # How many earlier seasons are compared with the step to forecast.
  seasons_back: 8
  # The steps around it at which the known covariates are read.
  neighbours: [-2, -1, 1, 2]
  # Only so many known covariates are read there and at the lags: those that move most with the target.
  major_covariates: 16
  # The recent steps that are averaged are at least this many.
  least_recent: 13
  most_recent: 672
  # Whether sub-daily data also get the range of the last day and week, and the covariates' daily means.
  within_day: true
