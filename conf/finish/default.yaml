# What happens after the search. docs/forecasts.md describes each step. The model in best/ is always written.
defaults: [base_finish, _self_]

# Families that are fitted once and compete with the search: [] for none, or [lightgbm, chronos2].
challengers: [lightgbm]

ensemble: 3      # the most trials to average; 1 keeps the best trial alone
calibrate: true  # adjust the intervals until they reach their nominal coverage on validation
refit: true      # train the chosen trials on the periods that the search held back
backtest: true   # score the test period, and write backtest.csv and scores/
untuned: true    # also backtest the default settings, to say whether tuning helped
forecast: true   # write forecast.csv
explain: true    # write importances.csv and attention.csv
report: true     # write report.html
format: csv      # of the backtest and the forecast; parquet suits large tables
log_model: true  # log best/ as an MLflow model
register: null   # the name under which that model enters MLflow's registry
