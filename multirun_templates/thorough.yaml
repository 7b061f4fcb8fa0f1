# @package _global_
# More and longer trials over more settings, with a parameter that exists for one optimiser only.
trainer:
  max_epochs: 8
  limit_train_batches: 100
  patience: 4

hydra:
  sweeper:
    n_trials: 20
    params:
      model.learning_rate: tag(log, interval(0.001, 0.05))
      model.hidden_size: choice(8, 16, 32, 48)
      model.hidden_continuous_size: choice(4, 8, 16)
      model.attention_head_size: choice(1, 2, 4)
      model.dropout: choice(0.0, 0.1, 0.2)
      model.optimizer: choice(adam, adamw)
      model.weight_decay:
        space: tag(log, interval(0.01, 1.0))
        when: {model.optimizer: adamw}
    enqueue:
      - model.learning_rate: 0.01
        model.hidden_size: 16
        model.hidden_continuous_size: 8
        model.attention_head_size: 2
        model.dropout: 0.0
        model.optimizer: adam
