# @package _global_
# The default search, and that of pretrained Chronos models. It needs the extra `pretrained`, and downloads weights.
finish:
  ensemble: 5  # A TFT on each base, the untrained Chronos and a fine-tuned one.
hydra:
  sweeper:
    params:
      model: choice(tft, chronos)
