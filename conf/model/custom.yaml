# Your own tftexp.Network. examples/custom_network.py has one.
# Any key that is not listed here goes to its constructor: +model.width=32.
_target_: null             # module.Class

family: custom
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].

max_encoder_length: null   # Steps of history to read. Null follows the season and the horizon.
context_factor: 1.0        # Multiplies the length that null gives there.
inputs: relative           # Numeric covariates: plain; also relative to their recent mean; or also lagged by a season.
effects: auto              # How known covariates act in the linear forecast: multiplicative, additive or none.
optimizer: adam            # adam, adamw, sgd, or {_target_: torch.optim.RAdam}.
learning_rate: 0.002
momentum: 0.9              # For sgd only.
weight_decay: 0.0
scheduler: null            # Null warms up and then decays linearly. Or {_target_: ...}.
loss: null                 # Null is the network's own. Or {_target_: torch.nn.HuberLoss}.

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 6
  params:
    model.learning_rate: tag(log, interval(0.0003, 0.03))
