# Your own function, which takes a Scene and returns a Verdict or a Finding
_target_: policyloop.robot.control.monitors.function.supervised
target: ???  # Such as my_file.py:check
check:
  _target_: ${monitor.target}
  _partial_: true
recovery:  # What the verdict recover does
  _target_: policyloop.robot.control.monitors.supervisor.Recovery
  retrace: 15  # Go back along this many executed actions
  pose: null  # Or go to these positions instead, such as {shoulder_lift: -0.5}
  pose_s: 1.5  # The time that takes
  reopen: false  # Open the gripper first, dropping what it holds
  limit: 3  # Recoveries an episode; needing another stops it
