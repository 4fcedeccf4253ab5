defaults:
  - loop
  - _self_
