# How a network trains: every argument of Lightning's Trainer, and six of tftexp's. Null leaves the default.
defaults:
  - base_trainer
  - _self_

# The length of a trial
max_epochs: 6                    # -1 sets no limit.
limit_train_batches: null        # Batches in an epoch, or a share of the training windows. Null is 8 to 50, by the table.
length_factor: 1.0               # tftexp's: multiplies the number that null gives there.
max_steps: null
max_time: null                   # For each trial: DD:HH:MM:SS, or {minutes: 5}. time_limit covers the whole command.
min_epochs: null
min_steps: null
patience: 4                      # tftexp's: stop after this many validations without a new best.

# Validation. Each one is reported to the pruner.
val_check_interval: null         # Every so many batches, or this share of an epoch.
check_val_every_n_epoch: 1
limit_val_batches: null
num_sanity_val_steps: null

# The step
accumulate_grad_batches: null
gradient_clip_val: 1.0
gradient_clip_algorithm: null    # norm or value.
precision: 32-true               # Or bf16-mixed, or 16-mixed on a GPU.
deterministic: false
benchmark: null
sync_batchnorm: null
inference_mode: null
tf32: false                      # tftexp's: quicker, less exact matrix products on a GPU.
cuda_graphs: false               # tftexp's: launch the fused TFT's step as a CUDA graph.

# Devices. These set the ddp group.
accelerator: null                # auto, cpu or gpu.
devices: null                    # A number, auto, or a list of GPU ids.
num_nodes: null
strategy: null                   # auto or ddp.

# Debugging
fast_dev_run: null
overfit_batches: null
detect_anomaly: null
profiler: null                   # simple, advanced or pytorch. The report is in the trial's folder.
enable_progress_bar: null        # In rank 0's log.
enable_model_summary: null

# Logging and extensions. MLflow is always there; see the mlflow group.
loggers: []                      # tftexp's: any of csv, tensorboard and wandb.
logger: null                     # By _target_.
callbacks: null                  # A list, by _target_. The callbacks group is usually easier.
plugins: null                    # By _target_.
log_every_n_steps: null
enable_checkpointing: null
enable_autolog_hparams: null
reload_dataloaders_every_n_epochs: null
default_root_dir: null
model_registry: null

# Accepted for the sake of existing configs, with no effect
limit_test_batches: null
limit_predict_batches: null
use_distributed_sampler: null
barebones: null                  # Only false is possible.

# docs/make_reference.py writes the rest of this file.
# The default length of an epoch and of a refit, and the course of the learning rate.
schedule:
  # A default epoch has this many batches, times the horizons in a series and the number of series to the powers below.
  # Series share their shocks, so more periods count for more than more series.
  batches: 4.0
  period_power: 0.35
  series_power: 0.15
  least_batches: 8
  most_batches: 50
  # The learning rate rises over this share of the steps, and then falls linearly.
  warm_up: 0.1
  # It rises over this many steps if the number of steps is not known.
  warm_up_steps: 30
  # It ends at this share of its peak.
  final_rate: 0.02
  # A refit starts from trained weights, so it takes this share of its trial's length.
  refit_length: 0.3
  # And this share of its learning rate.
  refit_rate: 0.3
  # Of a refit's. An update trains twice, and is repeated on much the same rows month after month.
  update_length: 0.4
