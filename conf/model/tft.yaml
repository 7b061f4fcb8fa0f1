# The Temporal Fusion Transformer.
defaults:
  - base_model
  - _self_

family: tft
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].

hidden_size: 16            # Width of the LSTMs, the attention and the gated blocks.
hidden_continuous_size: 8  # Width to which each numeric input is expanded.
attention_head_size: 2     # Number of attention heads.
lstm_layers: 1
dropout: 0.1
fused: true                # False runs pytorch-forecasting's own forward pass: the same function, slower.

max_encoder_length: null   # Steps of history to read. Null follows the season and the horizon.
context_factor: 1.0        # Multiplies the length that null gives there.
inputs: relative           # Numeric covariates: plain; also relative to their recent mean; or also lagged by a season.
effects: auto              # How known covariates act in the linear forecast: multiplicative, additive or none.
optimizer: adam            # adam, adamw, sgd, or {_target_: torch.optim.RAdam}.
learning_rate: 0.01
momentum: 0.9              # For sgd only.
weight_decay: 0.0
scheduler: null            # Null warms up and then decays linearly. Or {_target_: ...}.
loss: null                 # Null is the pinball loss. Or {_target_: torch.nn.HuberLoss}.

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 5
  params:
    base: choice(linear, seasonal_naive, none)
    scaler: choice(error, standard)
    trainer.length_factor: choice(0.4, 1.0, 2.0)
    model.learning_rate: tag(log, interval(0.003, 0.03))
    model.hidden_size: choice(8, 16, 32)
    model.dropout: choice(0.0, 0.1, 0.3)
    model.context_factor: choice(0.5, 1.0, 3.0)
    model.inputs: choice(plain, relative, lagged)
  # The next three, which are never pruned: two that benchmarks/portfolio.py chose, and one for a table with much to learn.
  enqueue:
    - {trainer.length_factor: 2.0, model.context_factor: 0.5, model.inputs: lagged, base: seasonal_naive}
    - {model.context_factor: 3.0, base: none, scaler: standard}
    - {trainer.length_factor: 2.0, model.context_factor: 0.5, model.inputs: lagged, model.hidden_size: 32}
