defaults:
  - base_mlflow
  - _self_
