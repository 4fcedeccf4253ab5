defaults:
  - loop
  - _self_

clock: wall
dataset: null  # A training dataset, over whose first frames the snapshots are laid
episode: 0  # Which of its episodes
