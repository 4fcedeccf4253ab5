# policyloop configuration, format 1
backend:
  _target_: sim.backend.SimBackend
  task:
    _target_: sim.tasks.conveyor.Conveyor
    varied_starts: false
    reach: 0.12
  disturbance: null
  model: null
  cameras: null
  image_size:
  - 96
  - 96
task_name: conveyor
task:
  _target_: sim.tasks.conveyor.Conveyor
  varied_starts: false
  reach: 0.12
disturbance: null
policy:
  _target_: sim.expert.ExpertPolicy
  task:
    _target_: sim.tasks.conveyor.Conveyor
    varied_starts: false
    reach: 0.12
  rows: 32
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
  _target_: robot.control.strategies.Ensemble
  decay: 0.01
monitor:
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
  camera: null
  recovery:
    _target_: robot.control.monitors.recovery.Recovery
    retrace: 15
    pose: null
    pose_s: 1.5
    reopen: false
    limit: 3
corrector: null
action_space: null
workspace:
  _target_: robot.control.workspace.Workspace
  floor: 0.001
  low: null
  high: null
  kinematics:
    _target_: sim.kinematics.MujocoModels
    model: null
    site: gripperframe
teleop: null
pedal: null
instruction: null
horizon: null
latency_ms: 0
clock: null
episodes: 1
seed: 0
max_ticks: 6
out: c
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
