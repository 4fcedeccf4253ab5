# Watch for a blocked arm, no progress and a frozen camera; null turns a rule off
_target_: policyloop.robot.control.monitors.supervisor.Supervisor
tracking:
  _target_: policyloop.robot.control.monitors.rules.TrackingError
  verdict: recover  # replan, recover or stop
  tolerance: 0.08  # How far a joint may be from its recent targets, in its unit
  gripper_tolerance: 0.3  # Likewise for a gripper that does not open
  tool_tolerance: 0.02  # Likewise for the end effector, in metres, with end-effector actions
  lag_s: 0.2  # How far the servos may be behind
  patience_s: 0.07  # How long the error must last
progress:
  _target_: policyloop.robot.control.monitors.rules.NoProgress
  verdict: recover
  min_motion: 0.05  # Some joint must move this far, in its unit
  patience_s: 2.0  # Within this long
camera:
  _target_: policyloop.robot.control.monitors.rules.FrozenCamera
  verdict: stop
  patience_s: 0.3  # How long frames may be identical or blank
  min_motion: 0.05  # While a joint moves this far
  min_contrast: 3.0  # A frame whose brightness (0 to 255) has a smaller standard deviation is blank
recovery:  # What the verdict recover does
  _target_: policyloop.robot.control.monitors.supervisor.Recovery
  retrace: 15  # Go back along this many executed actions
  pose: null  # Or go to these positions instead, such as {shoulder_lift: -0.5}
  pose_s: 1.5  # The time that takes
  reopen: false  # Open the gripper first, dropping what it holds
  limit: 3  # Recoveries an episode; needing another stops it
