# @package _global_
# The forecaster's default search is the chosen model's own: see `search` in conf/model/.
hydra:
  sweeper:
    default_search: model.search
    # Null takes the number of trials from there too.
    n_trials: null
    # Null tries the configured values first. They give the pruner a good curve, and the report its untuned model.
    enqueue: null
