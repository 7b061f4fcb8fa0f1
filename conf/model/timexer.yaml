# pytorch-forecasting's TimeXer. It reads the past of numeric covariates.
# A key that tftexp does not read goes to the class's from_dataset; add others with a +. See docs/pytorch-forecasting.md.
_target_: pytorch_forecasting.models.TimeXer
family: timexer
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].
loss: {_target_: pytorch_forecasting.QuantileLoss}
dataset: {}                # Arguments of the TimeSeriesDataSet, as in model.dataset.max_encoder_length=36.
epoch_factor: 4.0          # Multiplies the default length of an epoch.

learning_rate: 0.002
optimizer: adam
hidden_size: 32
d_ff: 128
e_layers: 1
patch_length: null         # Null divides the encoder evenly, into four patches or more.
dropout: 0.1

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 6
  params:
    model.learning_rate: tag(log, interval(0.0003, 0.01))
    model.hidden_size: choice(16, 32, 64)
    model.e_layers: choice(1, 2)
