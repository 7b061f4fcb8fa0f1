"""Tune any PyTorch task on all devices. Nothing here knows of time series.

api, hydra   the ways in: Python, and the plugins for any Hydra app
sweep        the driver: search, study, MLflow, progress
launch       the fork server and the torch elastic agents that start ranks
rank         what a task sees: its trial, process group and helpers
ipc, task    what these processes send each other, and what a task may do in the driver
"""
