# @package _global_
task:
  function: tftexp.tft.task:ForecastTask
  # What a trial minimises on the validation period: wql, mase, blend, or a list such as [blend, parameters].
  objective: blend
