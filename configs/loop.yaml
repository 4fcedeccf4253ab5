defaults:
  - backend: sim
  - task: pick_place
  - disturbance: none
  - policy: flow
  - strategy: auto
  - monitor: none
  - corrector: none
  - _self_

instruction: null  # Text for the policy and the dataset; null is the task's own
horizon: null  # Rows played before the next plan; null chooses one
latency_ms: 0  # Injected: 100 (fixed), 50..200 (uniform) or 100+-30 (normal)
clock: null  # virtual or wall; null is virtual in simulation
episodes: 20  # How many to play; null is until stopped
seed: 0  # Episode k uses seed + k
max_ticks: null  # An episode's time limit; null is the task's own
out: null  # The run's folder; null makes a new one under runs/
record: true  # Write a LeRobot dataset to out/dataset
resume: false  # Carry on in an existing folder
safety:
  _target_: robot.control.safety.SafetySettings
  stale_after_ms: 250  # An observation older than this holds the arm
  stale_limit_s: 2  # Holding for that reason this long stops the run
link:
  connect_timeout_s: 5  # For the server's first answer
  warm_up_timeout_s: 120  # For loading the policy, and for its first plan
  request_timeout_s: 5  # After this a request counts as lost
  reconnect_timeout_s: 10  # This long without a reply stops the run
