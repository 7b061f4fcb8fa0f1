# The fields and their defaults are in docs/reference.md.
defaults:
  - base_trainer
  - _self_
