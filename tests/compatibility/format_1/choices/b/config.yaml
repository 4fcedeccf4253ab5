# policyloop configuration, format 1
backend:
  _target_: sim.backend.SimBackend
  task:
    _target_: sim.tasks.push.Push
    varied_starts: false
  disturbance:
    _target_: sim.disturbances.Bump
  model: null
  cameras: null
  image_size:
  - 96
  - 96
task_name: push
task:
  _target_: sim.tasks.push.Push
  varied_starts: false
disturbance:
  _target_: sim.disturbances.Bump
policy:
  _target_: sim.expert.ExpertPolicy
  task:
    _target_: sim.tasks.push.Push
    varied_starts: false
  rows: 32
mapping:
  _target_: robot.control.mapping.Mapping
  cameras: {}
  image_size: null
  pad: false
  state: null
  action: null
  joints: lerobot_deg
  gripper: percent
  action_gripper: null
  channels: {}
  relative: false
strategy:
  _target_: robot.control.strategies.Sync
monitor:
  latent:
    _target_: policies.shipped.latent_monitor
    path: null
    task: push
    false_alarm_rate: 0.1
    threshold: conformal
    alert_horizon: 8
    alert_ticks: 0
    guidance: 0
    resize: false
  _target_: robot.control.monitors.supervisor.Supervisor
  tracking:
    _target_: robot.control.monitors.tracking.TrackingError
    verdict: recover
    tolerance: 0.08
    gripper_tolerance: 0.3
    tool_tolerance: 0.02
    lag_s: 0.2
    patience_s: 0.07
  progress:
    _target_: robot.control.monitors.progress.NoProgress
    verdict: recover
    min_motion: 0.05
    patience_s: 2.0
  camera:
    _target_: robot.control.monitors.camera.FrozenCamera
    verdict: stop
    patience_s: 0.3
    min_motion: 0.05
    min_contrast: 3.0
  recovery:
    _target_: robot.control.monitors.recovery.Recovery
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
out: b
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
