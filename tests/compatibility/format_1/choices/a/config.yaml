# policyloop configuration, format 1
backend:
  _target_: sim.backend.SimBackend
  task:
    _target_: sim.tasks.pick_place.PickPlace
    varied_starts: false
  disturbance: null
  model: null
  cameras: null
  image_size:
  - 96
  - 96
task_name: pick_place
task:
  _target_: sim.tasks.pick_place.PickPlace
  varied_starts: false
disturbance: null
policy:
  _target_: policies.flow.policy.FlowPolicy
  path: null
  task: pick_place
  steps: 4
  device: cpu
  half: false
  engine: null
mapping:
  _target_: robot.control.mapping.Mapping
  cameras: {}
  image_size: null
  pad: false
  state: null
  action: null
  joints: native
  gripper: opening
  action_gripper: null
  channels: {}
  relative: false
strategy:
  _target_: robot.control.strategies.Async
  fade: 4
monitor:
  _target_: policies.shipped.latent_monitor
  path: null
  task: pick_place
  false_alarm_rate: 0.1
  threshold: conformal
  alert_horizon: 8
  alert_ticks: 0
  guidance: 0
  resize: false
corrector: null
action_space: null
workspace: null
teleop: null
pedal: null
instruction: null
horizon: null
latency_ms: 0
clock: null
episodes: 1
seed: 0
max_ticks: 6
out: a
record: false
resume: false
confirm: true
stop_file: null
motion:
  _target_: robot.control.motion.MotionSettings
  speed_scale: 1
  servo_rate_hz: null
  action_latency_ms: 0
  approach_speed: 0.2
  on_exit: hold
safety:
  _target_: robot.control.safety.SafetySettings
  stale_after_ms: 250
  stale_limit_s: 2
  max_first_step: 1
link:
  connect_timeout_s: 5
  warm_up_timeout_s: 120
  request_timeout_s: 5
  reconnect_timeout_s: 10
  keys: null
  jpeg_quality: null
  shared_memory: true
trial:
  a: null
  b: null
  instructions: []
  milestones: []
  alpha: 0.05
  stop_early: true
