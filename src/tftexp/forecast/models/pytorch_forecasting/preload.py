"""For the fork server: work that the upstream model would otherwise repeat in each trial."""

from tftexp.forecast.models.pytorch_forecasting.internals import cache_package_metadata

cache_package_metadata()
