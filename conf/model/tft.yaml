# The fields and their defaults are in docs/model.md and tftexp/tft/config.py.
defaults:
  - base_model
  - _self_
