# hydra-optuna-sweeper's TPE node, with fewer random trials first: Optuna's ten would be most of a short sweep.
_target_: optuna.samplers.TPESampler
seed: null
n_startup_trials: 4
n_ei_candidates: 24
multivariate: null
group: false
constant_liar: true
