defaults:
  - loop
  - _self_

clock: wall
episodes: null
