# @package _global_
# More trials over more settings, and a larger ensemble. The length of training is searched too, since a small table
# is overfitted in a few hundred steps and a large one is not.
trainer:
  max_epochs: 8

finish:
  ensemble: 5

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
      - model.learning_rate: 0.01
        model.hidden_size: 16
        model.dropout: 0.0
        trainer.limit_train_batches: 50
        model.optimizer: adam
