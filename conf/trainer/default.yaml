# The fields and their defaults are in docs/model.md and tftexp/tft/config.py.
defaults:
  - base_trainer
  - _self_
