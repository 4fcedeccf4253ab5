defaults:
  - loop
  - _self_
  - override corrector: residual

seed: 4000000  # Episode k uses seed + k; far from those of eval
latency_ms: measured
record: false
ppo:
  _target_: policyloop.policies.training.ppo.Refiner
  ticks: 100000  # How long to learn
  penalty: 0.01  # The reward that a tick loses when every correction is at its bound
  reward: success  # success is 1 for an episode that succeeds; backend is the backend's own reward
  exploration: 0.05  # The standard deviation of the corrections that are tried, as a share of their bounds
  learning_rate: 0.0001
