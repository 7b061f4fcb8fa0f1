# @package _global_
task:
  function: tftexp.forecast.pipeline.task:ForecastTask
  # What a trial minimises on validation: wql, mase, blend, rmse, stock, or a list such as [blend, parameters].
  objective: blend
  # `stock` needs one of these: the chance of meeting demand, or the cost of a unit short over that of a unit too many.
  service_level: null
  cost_ratio: null
