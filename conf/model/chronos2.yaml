# Amazon's pretrained Chronos-2, which is not trained here. It needs the extra `pretrained`.
defaults:
  - base_chronos2
  - _self_

family: chronos2
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].

pretrained: amazon/chronos-2  # A name on the Hugging Face Hub, or a local folder.
revision: null             # A branch, tag or commit on the Hub.
context_length: 2048       # The most steps of history to read.
covariates: true           # Give it the known and past covariates.
dtype: float32             # Or bfloat16, which is quicker on GPUs and recent CPUs.

# What -m searches unless you give it a space. The first trial has the values above.
search:
  n_trials: 2
  params:
    model.context_length: choice(512, 2048)
