defaults:
  - loop
  - _trial
  - _workers
  - _self_
