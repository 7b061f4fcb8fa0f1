"""Infer what a table does not declare: its layout, time column, frequency, ids and covariate roles."""
