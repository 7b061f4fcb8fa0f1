# @package _global_
# The default search, and that of pretrained Chronos models. It needs the extra `pretrained`, and downloads weights.
hydra:
  sweeper:
    params:
      model: choice(tft, chronos)
