# @package _global_
# The other route: keep Lightning's Trainer, and add one callback.
trainer:
  _target_: lightning.pytorch.Trainer
  default_root_dir: ${hydra:runtime.output_dir}
  devices: 1
  max_epochs: 4

callbacks:
  pruning:
    _target_: tftexp.PruningCallback
    monitor: val/accuracy
