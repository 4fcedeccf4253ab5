# policyloop configuration, format 2
# `defaults` records what was chosen. To change a choice, add it to the command line.
defaults:
- backend: sim
- task: push
- disturbance: none
- policy: expert
- mapping: identity
- strategy: async
- monitor: rules
- corrector: none
- action_space: native
- workspace: none
- teleop: none
- pedal: none
backend:
  _target_: policyloop.sim.backend.SimBackend
  task:
    _target_: policyloop.sim.tasks.push.Push
    varied_starts: false
  disturbance: null
  model: null
  cameras: null
  image_size:
  - 96
  - 96
task_name: push
task:
  _target_: policyloop.sim.tasks.push.Push
  varied_starts: false
disturbance: null
policy:
  _target_: policyloop.sim.expert.ExpertPolicy
  task:
    _target_: policyloop.sim.tasks.push.Push
    varied_starts: false
  rows: 32
mapping:
  _target_: policyloop.robot.control.mapping.Mapping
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
  _target_: policyloop.robot.control.strategies.Async
  fade: 4
monitor:
  _target_: policyloop.robot.control.monitors.supervisor.Supervisor
  tracking:
    _target_: policyloop.robot.control.monitors.rules.TrackingError
    verdict: recover
    tolerance: 0.08
    gripper_tolerance: 0.3
    tool_tolerance: 0.02
    lag_s: 0.2
    patience_s: 0.07
  progress:
    _target_: policyloop.robot.control.monitors.rules.NoProgress
    verdict: recover
    min_motion: 0.05
    patience_s: 2.0
  camera:
    _target_: policyloop.robot.control.monitors.rules.FrozenCamera
    verdict: stop
    patience_s: 0.3
    min_motion: 0.05
    min_contrast: 3.0
  recovery:
    _target_: policyloop.robot.control.monitors.supervisor.Recovery
    retrace: 15
    pose: null
    pose_s: 1.5
    reopen: false
    limit: 3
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
out: run
record: false
resume: false
confirm: true
stop_file: null
motion:
  _target_: policyloop.robot.control.motion.MotionSettings
  speed_scale: 1
  servo_rate_hz: null
  action_latency_ms: 0
  approach_speed: 0.2
  on_exit: hold
safety:
  _target_: policyloop.robot.control.safety.SafetySettings
  stale_after_ms: 250
  stale_limit_s: 2
  max_first_step: 1
  outage_after_s: 1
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
