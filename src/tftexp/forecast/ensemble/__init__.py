"""From several models to the one that users get: weights, calibration, bounds and totals."""
