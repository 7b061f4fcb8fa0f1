"""`task.function` names this module in every sweep's config, and a resume compares that text."""

from tftexp.forecast.pipeline.task import ForecastTask

__all__ = ["ForecastTask"]
