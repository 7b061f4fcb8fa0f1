# pytorch-forecasting's N-BEATS. It reads no covariates.
# A key that tftexp does not read goes to the class's from_dataset; add others with a +. See docs/pytorch-forecasting.md.
_target_: pytorch_forecasting.NBeats
family: nbeats
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].
loss: {_target_: pytorch_forecasting.MASE}
dataset: {}                # Arguments of the TimeSeriesDataSet, as in model.dataset.max_encoder_length=36.
epoch_factor: 4.0          # Multiplies the default length of an epoch.
pooling: 0.25              # How far the errors behind a point forecast's quantiles are pooled over the steps.

learning_rate: 0.001
optimizer: adam
widths: [32, 128]
weight_decay: 0.001
dropout: 0.1

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 6
  params:
    model.learning_rate: tag(log, interval(0.0003, 0.01))
    model.dropout: choice(0.0, 0.1, 0.3)
