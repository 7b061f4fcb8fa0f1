# What happens after the search. docs/forecasts.md describes each step.
defaults:
  - base_finish
  - _self_

ensemble: 3       # the most trials to average; 1 keeps the best trial alone
calibrate: true   # adjust the intervals on validation
refit: true       # train the chosen trials on the periods that the search held back
backtest: true    # backtest.csv and scores/
untuned: true     # also backtest the default settings, to say whether tuning helped
forecast: true    # forecast.csv
explain: true     # importances.csv and attention.csv
report: true      # report.html
log_model: true   # log best/ as an MLflow model
register: null    # a name for it in MLflow's model registry
