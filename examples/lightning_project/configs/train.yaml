defaults:
  - _self_
  - trainer: default
  - search: null

data:
  _target_: digits.Digits
  batch_size: 200

model:
  _target_: digits.Classifier
  width: 32
  optimizer:
    _target_: torch.optim.Adam
    _partial_: true
    lr: 0.01

callbacks:
  checkpoint:
    _target_: lightning.pytorch.callbacks.ModelCheckpoint
    dirpath: ${hydra:runtime.output_dir}/checkpoints
    monitor: val/accuracy
    mode: max
    save_last: true
