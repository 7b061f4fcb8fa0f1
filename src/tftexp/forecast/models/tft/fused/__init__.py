"""A quicker way to compute pytorch-forecasting's TemporalFusionTransformer, from the same weights."""
