# What happens after the search. docs/forecasts.md describes each step.
defaults:
  - base_finish
  - _self_
