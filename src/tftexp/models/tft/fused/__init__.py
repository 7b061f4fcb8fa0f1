"""A quicker way to compute pytorch-forecasting's TemporalFusionTransformer, from the same weights."""

from tftexp.models.tft.fused.model import FusableTFT

__all__ = ["FusableTFT"]
