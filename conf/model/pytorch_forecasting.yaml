# Any subclass of pytorch-forecasting's BaseModel, yours too.
# A key that tftexp does not read goes to the class's from_dataset; add others with a +. See docs/pytorch-forecasting.md.
_target_: null             # module.Class
family: pytorch_forecasting
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].
loss: null                 # Null is the class's own. Or {_target_: pytorch_forecasting.QuantileLoss}.
dataset: {}                # Arguments of the TimeSeriesDataSet, as in model.dataset.max_encoder_length=36.
epoch_factor: 4.0          # Multiplies the default length of an epoch.
samples: 100               # Draws from a distribution, for each window.
pooling: 0.25              # How far the errors behind a point forecast's quantiles are pooled over the steps.

learning_rate: 0.003

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 6
  params:
    model.learning_rate: tag(log, interval(0.0003, 0.03))
