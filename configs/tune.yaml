defaults:
  - loop
  - _workers
  - _self_

episodes: 1000  # The whole budget, of which a quarter confirms the winner
seed: 500000  # Far from those of eval, which can then judge the result
latency_ms: measured
record: false
tune:
  calls: null  # A budget of policy calls too
  max_calls_per_100_ticks: null  # Choose only among settings that ask the policy no more often
  alpha: 0.05  # The chance of claiming a gain where there is none
