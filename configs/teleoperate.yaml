defaults:
  - loop
  - _self_
  - override policy: none

clock: wall
record: false
