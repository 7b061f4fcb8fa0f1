# pytorch-forecasting's DeepAR. It reads static and known covariates.
# A key that tftexp does not read goes to the class's from_dataset; add others with a +. See docs/pytorch-forecasting.md.
_target_: pytorch_forecasting.DeepAR
family: deepar
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].
loss: {_target_: pytorch_forecasting.NormalDistributionLoss}
dataset: {}                # Arguments of the TimeSeriesDataSet, as in model.dataset.max_encoder_length=36.
epoch_factor: 4.0          # Multiplies the default length of an epoch.
samples: 100               # Draws from a distribution, for each window.

learning_rate: 0.01
optimizer: adam
hidden_size: 32
rnn_layers: 2
dropout: 0.1

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 6
  params:
    model.learning_rate: tag(log, interval(0.001, 0.03))
    model.hidden_size: choice(16, 32, 64)
    model.rnn_layers: choice(1, 2)
