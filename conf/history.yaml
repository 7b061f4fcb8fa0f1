# What stored sweeps imply but did not record. A resume reads this file; it is not a Hydra config.
# Add lines, and never change one: each stands for sweeps on users' disks.

# A new config key, with the value that gives the behaviour of sweeps that were stored without it.
added_keys:
  callbacks: {}
  ddp.check_ranks: true
  hydra.sweeper.default_n_trials: 8
  hydra.sweeper.default_search: null
  model.search: null
  time_limit: null
  trainer.accelerator: null
  trainer.devices: null
  trainer.num_nodes: null
  trainer.strategy: null
  model.family: tft
  model.quantiles: []
  model.scheduler: null
  model.loss: null
  trainer.max_steps: null
  trainer.max_time: null
  trainer.min_epochs: null
  trainer.min_steps: null
  trainer.accumulate_grad_batches: null
  trainer.gradient_clip_algorithm: null
  trainer.val_check_interval: null
  trainer.check_val_every_n_epoch: 1
  trainer.limit_val_batches: null
  trainer.limit_test_batches: null
  trainer.limit_predict_batches: null
  trainer.num_sanity_val_steps: null
  trainer.fast_dev_run: null
  trainer.overfit_batches: null
  trainer.profiler: null
  trainer.detect_anomaly: null
  trainer.callbacks: null
  trainer.logger: null
  trainer.plugins: null
  trainer.log_every_n_steps: null
  trainer.enable_checkpointing: null
  trainer.enable_progress_bar: null
  trainer.enable_model_summary: null
  trainer.enable_autolog_hparams: null
  trainer.benchmark: null
  trainer.inference_mode: null
  trainer.sync_batchnorm: null
  trainer.reload_dataloaders_every_n_epochs: null
  trainer.use_distributed_sampler: null
  trainer.barebones: null
  trainer.default_root_dir: null
  trainer.model_registry: null
  data.bounds: null
  data.week_label: null
  data.recipe: 1
  finish.challengers: []
  model.effects: auto
  model.inputs: plain
  model.context_factor: 1.0
  trainer.length_factor: 1.0
  mlflow.artifact_location: null
  data.censored: null
  data.test_start: null
  task.service_level: null
  task.cost_ratio: null
  data.week_numbering: null
  finish.format: csv
  data.split: null
  data.held_out_share: 0.15
  data.held_out_year_share: 0.21
  data.split_windows: 120
  data.split_points: 20000
  data.max_validation_windows: 2048
  data.max_test_points: 1000000

# A new fact of the forecaster's `prepare`, with the value that those sweeps had.
added_facts:
  model.quantiles: []
  data.recipe: 1
  data.week_label: null

# Version 0.1.0's built-in configs. Later sweeps record their own, so changing a default needs no entry here.
unrecorded_defaults:
  callbacks/none: {}
  config:
    seed: 0
    hydra:
      job: {name: train}
      help: {app_name: tftexp}
  data/base_data: {name: null, path: null, future: null, horizon: null, target: null, time: null,
    ids: null, static: null, known: null, past: null, holidays: null, freq: null, season: null, dayfirst: null,
    time_format: null, timezone: null, na_values: null, fill: mask, duplicates: error, layout: null,
    separator: null, decimal: null, encoding: null, header_row: null, sheet: null, max_steps: null,
    batch_size: 64, test_origins: null, validation_origins: null}
  data/m3_monthly: {name: m3_monthly}
  data/tourism_monthly: {name: tourism_monthly}
  data/tourism_quarterly: {name: tourism_quarterly}
  ddp/base_ddp: {nproc: auto, accelerator: auto, gpus: null, shards: null, start: warm, timeout: 1800.0,
    nnodes: null, node_rank: null, rdzv_endpoint: null}
  ddp/default: {}
  finish/base_finish: {ensemble: 3, calibrate: true, refit: true, backtest: true, untuned: true, forecast: true,
    explain: true, report: true, log_model: true, register: null}
  finish/default: {}
  hydra/launcher/torchrun: {_target_: tftexp.plugins.launcher.TorchrunLauncher, ddp: '${oc.select:ddp,null}',
    mlflow: '${oc.select:mlflow,null}', seed: '${oc.select:seed,0}'}
  hydra/sweeper/pruner/hyperband: {_target_: optuna.pruners.HyperbandPruner, max_resource: '${oc.select:trainer.max_epochs,auto}',
    min_resource: 1, reduction_factor: 3, bootstrap_count: 0}
  hydra/sweeper/pruner/median: {_target_: optuna.pruners.MedianPruner, n_startup_trials: 2, n_warmup_steps: 0,
    interval_steps: 1, n_min_trials: 1}
  hydra/sweeper/pruner/none: {_target_: optuna.pruners.NopPruner}
  hydra/sweeper/pruner/patient:
    _target_: optuna.pruners.PatientPruner
    wrapped_pruner: {_target_: optuna.pruners.MedianPruner, n_startup_trials: 2, n_warmup_steps: 0,
      interval_steps: 1, n_min_trials: 1}
    patience: 1
    min_delta: 0.0
  hydra/sweeper/pruner/percentile: {_target_: optuna.pruners.PercentilePruner, percentile: 25.0, n_startup_trials: 2,
    n_warmup_steps: 0, interval_steps: 1, n_min_trials: 1}
  hydra/sweeper/pruner/successive_halving: {_target_: optuna.pruners.SuccessiveHalvingPruner, min_early_stopping_rate: 0,
    min_resource: 1, reduction_factor: 3, bootstrap_count: 0}
  hydra/sweeper/pruner/threshold: {_target_: optuna.pruners.ThresholdPruner, lower: null, upper: null,
    n_warmup_steps: 0, interval_steps: 1}
  hydra/sweeper/sampler/tpe: {_target_: optuna.samplers.TPESampler, seed: null, n_startup_trials: 4,
    n_ei_candidates: 24, multivariate: null, group: false, constant_liar: true}
  hydra/sweeper/tftexp:
    _target_: tftexp.plugins.sweeper.PruningSweeper
    sampler: ???
    pruner: ???
    direction: minimize
    n_trials: 20
    timeout: null
    n_jobs: 1
    params: null
    default_params: null
    enqueue: []
    custom_search_space: null
    storage: null
    study_name: null
    retries: 0
    max_initial_failures: 3
    max_failure_rate: 1.0
    keep_checkpoints: null
  mlflow/base_mlflow: {enabled: true, tracking_uri: null, experiment: tftexp}
  mlflow/default: {}
  model/base_model: &model {hidden_size: 16, hidden_continuous_size: 8, attention_head_size: 2, lstm_layers: 1,
    dropout: 0.0, max_encoder_length: null, optimizer: adam, learning_rate: 0.01, momentum: 0.9, weight_decay: 0.0,
    fused: true}
  model/tft: *model
  search/tftexp/tft:
    hydra:
      sweeper:
        n_trials: 8
        default_params:
          model.learning_rate: tag(log, interval(0.001, 0.03))
          model.hidden_size: choice(8, 16, 24, 32)
          model.dropout: choice(0.0, 0.1)
        enqueue:
        - {model.learning_rate: 0.01, model.hidden_size: 16, model.dropout: 0.0}
  task/function: {function: '???'}
  task/tft:
    task: {function: 'tftexp.tft.task:ForecastTask', objective: blend}
  template/grid:
    hydra:
      sweeper:
        n_trials: 1000
        params:
          model.learning_rate: choice(0.003, 0.01)
          model.hidden_size: choice(8, 16, 32)
  template/multi-objective:
    task:
      objective: [blend, parameters]
    hydra:
      sweeper:
        direction: [minimize, minimize]
        n_trials: 12
        params:
          model.learning_rate: tag(log, interval(0.001, 0.03))
          model.hidden_size: choice(4, 8, 16, 32)
          model.hidden_continuous_size: choice(2, 4, 8)
        enqueue:
        - {model.learning_rate: 0.01, model.hidden_size: 16, model.hidden_continuous_size: 8}
  template/quick:
    hydra:
      sweeper:
        n_trials: 8
        params:
          model.learning_rate: tag(log, interval(0.001, 0.03))
          model.hidden_size: choice(8, 16, 24, 32)
          model.dropout: choice(0.0, 0.1)
  template/thorough:
    trainer: {max_epochs: 8}
    finish: {ensemble: 5}
    hydra:
      sweeper:
        n_trials: 20
        params:
          model.learning_rate: tag(log, interval(0.002, 0.03))
          model.hidden_size: choice(8, 16, 32)
          model.dropout: choice(0.0, 0.1)
          trainer.limit_train_batches: choice(25, 50, 100)
          model.optimizer: choice(adam, adamw)
          model.weight_decay:
            space: tag(log, interval(0.01, 1.0))
            when: {model.optimizer: adamw}
        enqueue:
        - {model.learning_rate: 0.01, model.hidden_size: 16, model.dropout: 0.0, trainer.limit_train_batches: 50,
          model.optimizer: adam}
  trainer/base_trainer: &trainer
    max_epochs: 6
    limit_train_batches: 50
    patience: 4
    gradient_clip_val: 1.0
    precision: 32-true
    deterministic: false
    tf32: false
    cuda_graphs: false
    loggers: []
  trainer/default: *trainer
