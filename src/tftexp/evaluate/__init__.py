"""Judging forecasts: metrics, baselines, calibration, the verdict and the report. Nothing here imports torch."""
