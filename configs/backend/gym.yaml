# Any Gymnasium environment with continuous actions
_target_: policyloop.sim.gym.backend.GymBackend
id: ???  # Such as Pendulum-v1. PACKAGE:ID or my_file.py:ID first runs what registers it
options: {}  # Keyword arguments for gymnasium.make
rate_hz: null  # Steps a second; null is the environment's own
state: null  # The observation's entries that make the state, or numbers such as observation_0..3; null is all but images and sensors
cameras: null  # The observation's images, and `render` for render(); null is the former
sensors: null  # Entries to give as sensors, as a list or as NAME: {kind, unit, scale}; null finds depth and the like
append_targets: null  # true gives every policy the last targets that nothing measures, after the state
action_kind: null  # joint_position, joint_delta, joint_velocity, ee_pose or ee_delta; it decides what a stall sends
channels: {}  # NAME: {unit, range, measured, ...} for each number of an action; see docs/environments.md
success: null  # A key of info, or terminated; null is is_success or success
success_at_end: false  # Judge only the last step, and not the first that succeeds
