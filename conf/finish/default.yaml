# What happens after the search. docs/forecasts.md describes each step. The model in best/ is always written.
defaults: [base_finish, _self_]

# Families that are fitted once and compete with the search: [] for none, or [lightgbm, knn, chronos2].
challengers: [lightgbm, knn]

ensemble: null   # the most trials to average; 1 keeps the best trial alone. Null is 3, or 1 for pytorch-forecasting's classes
calibrate: true  # adjust the intervals until they reach their nominal coverage on validation
refit: true      # train the chosen trials on the periods that the search held back
backtest: true   # score the test period, and write backtest.csv and scores/
reweigh: true    # then let the test period too decide the saved model's weights and intervals
untuned: true    # also backtest the default settings, to say whether tuning helped
forecast: true   # write forecast.csv
explain: true    # write importances.csv and attention.csv
report: true     # write report.html
format: csv      # of the backtest and the forecast; parquet suits large tables
log_model: true  # log best/ as an MLflow model
register: null   # the name under which that model enters MLflow's registry

# docs/make_reference.py writes the rest of this file.
# The numbers behind the weights and the calibration. The saved model keeps them.
rules:
  # Which models are averaged, and with which weights.
  weights:
    # The share of the validation loss that a further trial must save. Each costs two refits and slows forecasts.
    least_gain: 0.002
    # A weight is the candidate's share over its loss to a power: this times the root of the number of periods.
    power: 5.0
    most_power: 16.0
    # A smaller one is not worth its model's time.
    least_weight: 0.04
    # The base's share, against 1 for each model. The models already hold the base.
    base_share: 0.5
    # That of a naive forecast.
    naive_share: 0.3
    # That of a pretrained model. Its errors are unlike the others', and it has not been fitted to this table's.
    pretrained_share: 2.0
    # That of a model whose base lacks the known covariates' effects, where another's has them.
    uninformed_share: 0.1
  # How the intervals are fitted to the validation period.
  calibration:
    # With fewer validation points, a factor is mostly noise.
    least_points: 20
    # Ties, as in sales that are mostly zero, can ask for a factor of 0 or infinity.
    least_factor: 0.25
    most_factor: 10.0
    # Times the root of the number of periods. One unusual period must not set every width.
    most_log_factor: 0.25
    # Neighbouring periods are alike, so more are joined into this many.
    most_periods: 12
    # How much a factor's logarithm is assumed to vary between periods, where there is only one.
    period_noise: 0.15
  # How a saved model follows its own errors on rows that it has not trained on.
  updating:
    # How many earlier forecasts of each series are made, to learn from their errors. 0 switches this off.
    windows: 8
    # Each has this share of the weight of the one after it.
    decay: 0.9
    # A window with this many points counts as half of a long one.
    half_weight_points: 12
    # A member whose loss on a long window is a tenth above the others' loses a tenth of this from its log weight.
    learning_rate: 1.0
    # The calibration on validation counts as this many long windows.
    prior_windows: 3.0
    # How much the share of misses varies by chance from one long window to the next.
    noise: 0.1
  # How errors are taken to move together, for the intervals of totals.
  totals:
    # The assumed mean product of two scaled errors: of one with itself, of one series at two steps, of two series at
    # one step, and of two series at two steps.
    priors: [1.0, 0.3, 0.2, 0.1]
    # That assumption counts as this many observed totals.
    prior_totals: 2.0
    # Errors are cut off at this many deviations.
    largest_error: 4.0
    # The errors of the latest so many forecasts are kept.
    windows: 4096
  # The least and the most similar series whose forecasts are pooled for a series without history.
  peers: [5, 20]
  # A series that has not fallen in this many horizons, and at least 100 steps, is forecast never to. 0 is off.
  running_total: 10
  # A quantile near zero becomes zero if it was so over this many steps of the series' history. 0 is off.
  sparse_steps: 365
  # A refit is dropped if it moves the median by more than this many half-widths of the validated 80% interval.
  stray: 1.0
  # Or if its loss is this share above the validated model's, on held-out windows that it has now trained on.
  refit_harm: 0.1
