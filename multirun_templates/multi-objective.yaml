# @package _global_
# Accuracy against model size. optimization_results.yaml lists the Pareto front; the most accurate trial forecasts.
# Optuna cannot prune with several objectives.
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
