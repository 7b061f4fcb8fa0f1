defaults:
  - base_ddp
  - _self_
