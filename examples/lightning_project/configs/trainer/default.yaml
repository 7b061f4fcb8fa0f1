_target_: tftexp.Trainer  # Changed from lightning.pytorch.Trainer.
default_root_dir: ${hydra:runtime.output_dir}
devices: 1
max_epochs: 4
