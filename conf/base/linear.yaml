# The model corrects a linear forecast, which is fitted to all series. `model.effects` says how covariates act.
# docs/make_reference.py writes the rest of this file.
name: linear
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
# In a window's scale, the noise of all series together counts as much as this many of its own changes.
prior_changes: 3
# The scale of a window with n observations is widened by the root of 1 plus this over n.
short_history: 1.5
# One of the simple forecasts is the median of this many seasons.
median_seasons: 5
# Without a season, it is the median of this many steps.
median_steps: 13
# Whether the weights differ between series that wander, series that scatter and series that are often zero.
by_kind: true
# One-off values, which the forecast must not repeat.
outliers:
  # An outlier stands out by this many usual changes over one season. `inf` keeps all values.
  threshold: 3.0
  # The quantile of those changes that counts as usual.
  usual_quantile: 0.85
  # With fewer changes to judge by, nothing is an outlier.
  least_changes: 10
  # The latest so many changes are judged on their own too, in case the series has grown noisier.
  recent_changes: 28
# The simple forecasts that are weighted.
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
# What happened at the same point of earlier years, or in sub-daily data of earlier weeks.
long_cycle:
  # Its weights are fitted if the cycle is at most this share of a typical series.
  learnt_share: 0.7
  # An earlier cycle's deviations are scaled to today's level by at most this factor.
  most_growth: 2.0
  # The share of a deviation that is assumed to come again, until two cycles can be compared.
  repeatability: 0.25
  # That assumption counts as this share of the reference steps.
  repeatability_weight: 0.5
  # The clear part of a deviation d is d times d² / (d² + t²), with t in output scales.
  soft_threshold: 1.0
  # How much of a clear deviation is expected again if two cycles show it.
  confirmed_share: 1.0
  # The same if only one cycle shows it.
  unconfirmed_share: 0.2
  # The first and last day of a part of the year whose events are known to be yearly. There one cycle confirms.
  yearly_days: []
  # The share of a clear deviation that is added to the scale of its step.
  deviation_share: 0.3
  # While the weights are not fitted, the forecast moves this far towards a plain recent profile.
  reference_share: 0.5
# What a daily series does on a fixed day of the month.
month:
  # How many earlier months are read. 0 switches this off.
  months: 12
  # A day must have been seen this often.
  least_months: 4
  # The share of the months that may disagree.
  exceptions: 0.2
# What the known covariates do to the target.
effects:
  # The largest effect that multiplies, as a logarithm.
  most_log_factor: 3.0
  # How far a series is expected to differ from the others, as a share of a covariate's effect.
  strength_prior: 0.4
  # The same for its slope, in the series' noise for one standard deviation of the covariate.
  slope_prior: 0.25
  # In a window's own fit, a pair's weight falls by a factor of e over this share of its history.
  memory: 0.35
  # The shared fit reads about this many steps.
  points: 100000
  # It reads them in stretches of this many seasons.
  stretch: 16
  # Of a number's curve.
  knots: 7
  # A number with at most this many values gets a knot at each, and effects on the steps around it.
  few_values: 8
  # A covariate with more categories gets no effect.
  most_categories: 200
  # Only so many keep their effect, the largest first, since each is adjusted to every window. Models read all.
  most_covariates: 16
  # A covariate's unit is its change over a season or this many steps, so that a slow trend is not magnified.
  unit_lag: 13
  # Whether a number in sub-daily data also acts through its mean over the last hours and the last day.
  averages: true
  # Whether all series share an effect of the day of the month. It blurs what each does on its own days.
  day_of_month: false
  # With `model.effects=auto`, effects are first fitted without this last share of training, and tried on it.
  checked_share: 0.3
  checked_windows: 384
  # They are dropped if they raise the error there by more than this share.
  harm: 0.01
  # A number gets an effect only if it was recorded at this share of the steps.
  least_recorded: 0.1
  priors:
    # Of a number's straight line.
    slope: 1.0
    # Of its bends.
    knot: 0.5
    # Of a flag or a category.
    flag: 2.0
    # A factor on those, for the steps before and after.
    near: 0.2
    # A factor on those, for the part that varies over the season.
    wave: 0.5
    # These sizes count as much as this many fitted coefficients.
    weight: 3.0
  # Values at which the target is zero, such as `open=0`.
  closures:
    # A covariate's value closes a series if the target is zero at this share of the steps that have it.
    zeros: 0.98
    # There must be this many such steps.
    least_steps: 3
    # Less than this share of the other steps may be zeros.
    other_zeros: 0.9
    # The zeros must be less likely than this to come by chance.
    chance: 0.0001
    # Of a covariate with more values than this, only the least is tried.
    most_values: 200
# The fit of the weights.
regression:
  # The fit reads about this many points.
  points: 100000
  least_windows: 1024
  most_windows: 6144
  # The strength of the prior, in independent windows.
  ridge: 12.0
  # The prior weight of the Theta forecast.
  theta_prior: 0.5
  # That of the long cycle's likely deviation.
  long_cycle_prior: 1.0
  # That of the usual median, times the share of zeros. Every other regressor's is 0.
  sparse_prior: 1.0
  # Each step of the horizon borrows from its neighbours, as far as this share of its distance from the origin.
  pooling: 0.15
