"""The forecaster: a task for the runner, which it uses through tftexp's public names alone.

pipeline          the task behind `train.py` and `fit`: trials, finishing, updates
report, serving   report.html, and the saved model
ensemble          weights, calibration and totals
models            the model families, and their training
features          the inputs that a model gets
scaling           the unit of each window
base              the forecast that a model corrects
windows           which windows are drawn, and the cycles that they follow
evaluate          forecasts and scores
ingest, data      from a table to a panel of arrays, and its splits
"""
