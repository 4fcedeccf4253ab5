defaults:
  - backend: sim
  - task: pick_place
  - disturbance: none
  - noise: none
  - policy: flow
  - mapping: identity
  - strategy: auto
  - monitor: none
  - corrector: none
  - action_space: native
  - workspace: none
  - teleop: none
  - pedal: none
  - watch: none
  - _self_
  - _link

instruction: null  # Text for the policy and the dataset; null is the task's own
instruction_file: null  # A text file that a planner rewrites to change the instruction within an episode
horizon: null  # Actions executed before the next inference; null chooses one
latency_ms: 0  # Injected: 100 (fixed), 50..200 (uniform), 100+-30 (normal), or measured for the policy's own
clock: null  # virtual or wall; null is virtual in simulation
episodes: 20  # How many to roll out; null is until stopped
seed: 0  # Episode k uses seed + k
max_ticks: null  # An episode's time limit; null is the task's own
out: null  # The run's folder; null makes a new one under runs/
record: true  # Write a LeRobot dataset to out/dataset
resume: false  # Carry on in an existing folder
confirm: true  # Ask before a physical arm moves; false is for scripts
stop_file: null  # The arm stops while this file exists; null is ~/.cache/policyloop/STOP on an arm
subscribers: []  # Your own, told of each episode and step, such as [my_file.py:MyLogger]
motion:
  _target_: policyloop.robot.control.motion.MotionSettings
  speed_scale: 1  # Below 1 stretches time: the same path, more slowly
  servo_rate_hz: null  # Interpolate commands at this rate; null is the policy's rate
  action_latency_ms: 0  # How much later the arm obeys than in the training data
  approach_speed: 0.2  # Towards the start and park poses and back into range, as a share of the speed limits
  on_exit: hold  # hold keeps torque on; park goes to backend.park_pose and turns it off
safety:
  _target_: policyloop.robot.control.safety.SafetySettings
  stale_after_ms: 250  # An observation older than this holds the arm
  stale_limit_s: 2  # Holding for that reason this long stops the run
  max_first_step: 1  # A policy whose first action is further from the pose, in radians, is refused
  outage_after_s: 1  # An arm that was kept waiting this long, by a freeze or an outage, needs a go-ahead
  self_clearance_m: 0.1  # A physical Franka FR3's links stay this far apart. Its own reflex may come below 0.08
