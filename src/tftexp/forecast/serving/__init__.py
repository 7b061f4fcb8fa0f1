"""Forecasts from a saved model: the best/ folder, `Forecaster` and the MLflow model."""
