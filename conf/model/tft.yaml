# The fields and their defaults are in docs/reference.md.
defaults:
  - base_model
  - _self_
