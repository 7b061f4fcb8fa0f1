"""Forecasts and their scores: metrics, calibration, the backtest and comparisons. Nothing here imports torch."""
