trial:
  a: null  # The keys that make candidate A; null is the configuration as it stands
  b: null  # Those of candidate B, such as "policy.path=runs/new horizon=8". Giving them starts a blinded trial
  instructions: []  # Used in turn, one a pair; empty is the task's own
  milestones: []  # Steps on the way to success, marked with the digit keys
  alpha: 0.05  # The chance of naming a winner between equal candidates
  stop_early: true  # End as soon as there is a winner, and not after `episodes` pairs
