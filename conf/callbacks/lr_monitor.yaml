# Log the learning rate. Without another logger it goes to csv/ in the trial's folder.
lr_monitor:
  _target_: lightning.pytorch.callbacks.LearningRateMonitor
  logging_interval: step
