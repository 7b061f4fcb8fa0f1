"""`model=chronos2`: Chronos-2 as it was pretrained, with no refits to wait for."""

from tftexp.forecast.models.chronos import PretrainedFamily

FAMILY = PretrainedFamily()
