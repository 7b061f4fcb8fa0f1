# Amazon's pretrained Chronos-Bolt, Chronos-2 or Chronos-3. It needs the extra `pretrained`.
defaults:
  - base_chronos
  - _self_

family: chronos
quantiles: []              # Levels to forecast besides the deciles, such as [0.95, 0.99].

pretrained: auto           # A name on the Hugging Face Hub, or a local folder. auto suits the devices and the table.
revision: null             # A branch, tag or commit on the Hub.
context_length: 512        # The most steps of history to read.
covariates: true           # Give it the known and past covariates. Chronos-Bolt reads none.
dtype: float32             # Or bfloat16, for a model that is not fine-tuned.

learning_rate: 0.0         # Above 0, it is fine-tuned for as long as the trainer group says.
lora_rank: 0               # Above 0, only LoRA adapters of this rank are trained.
lora_alpha: 16

# What -m searches unless you give it a space. The first trial is not trained, and a wrong rate can do much harm.
search:
  n_trials: 4
  params:
    model.learning_rate: choice(0.0, 0.0001, 0.001, 0.00001)
