# @package _global_
# Does the TFT's width matter? Three widths on three seeds each; settings.csv ranks them by their mean.
#   python train.py -m experiment=width_study
defaults:
  - override /model: tft

mlflow:
  experiment: width_study

hydra:
  sweeper:
    n_trials: 9
    params:
      model.hidden_size: choice(8, 16, 32)
      seed: choice(0, 1, 2)
