# It replaces trainer.patience. Gains smaller than min_delta do not count.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val_loss
  min_delta: 0.001
  patience: 2
