"""The base forecast, which a model corrects. Importing this package registers the options of the `base` group."""

from tftexp.forecast.base.contract import Base, Lookback, Summary
from tftexp.forecast.base.linear import Linear
from tftexp.forecast.base.linear_v1 import LinearV1
from tftexp.forecast.base.naive import LastValue, NoBase, SeasonalNaive

__all__ = ["Base", "LastValue", "Linear", "LinearV1", "Lookback", "NoBase", "SeasonalNaive", "Summary"]
