# @package _global_
# One fixed recipe: a wider TFT, trained for longer, on the quarterly Tourism data.
#   python train.py experiment=wide_quarterly
defaults:
  - override /data: tourism_quarterly
  - override /model: tft

model:
  hidden_size: 32
  dropout: 0.1

trainer:
  max_epochs: 10

mlflow:
  experiment: wide_quarterly
