"""The task behind `train.py`: prepare the data, run each trial, then select, backtest, forecast and publish."""
