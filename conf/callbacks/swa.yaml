# Stochastic weight averaging over the last epochs. The average is validated, and kept if it is the best.
swa:
  _target_: lightning.pytorch.callbacks.StochasticWeightAveraging
  swa_lrs: 0.002
  swa_epoch_start: 0.6
  annealing_epochs: 1
