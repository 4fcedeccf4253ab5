defaults:
  - loop
  - _self_
  - override policy: expert
  - override strategy: sync
  - override disturbance: drill

task:
  varied_starts: true  # Start from awkward poses too
horizon: 12
episodes: 100
seed: 1000000  # Episode k uses seed + k; far from those of eval
countdown_s: 3  # From Enter until a demonstration is recorded. Space calls it off
