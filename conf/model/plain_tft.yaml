# pytorch-forecasting's TemporalFusionTransformer, with no base forecast.
# A key that tftexp does not read goes to the class's from_dataset; add others with a +. See docs/pytorch-forecasting.md.
_target_: pytorch_forecasting.TemporalFusionTransformer
family: plain_tft
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].
loss: {_target_: pytorch_forecasting.QuantileLoss}
dataset: {}                # Arguments of the TimeSeriesDataSet, as in model.dataset.max_encoder_length=36.
epoch_factor: 4.0          # Multiplies the default length of an epoch.
fused: true                # False runs the class's own forward pass: the same function, slower.

learning_rate: 0.01
optimizer: adam
hidden_size: 16
hidden_continuous_size: 8
attention_head_size: 2
lstm_layers: 1
dropout: 0.1

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 8
  params:
    model.learning_rate: tag(log, interval(0.002, 0.03))
    model.hidden_size: choice(8, 16, 32)
    model.dropout: choice(0.0, 0.1, 0.3)
