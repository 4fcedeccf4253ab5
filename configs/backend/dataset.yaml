# Recorded observations, to compare a policy's actions with the recorded ones before an arm moves
_target_: policyloop.robot.data.playback.DatasetBackend
path: ???  # A LeRobot dataset, a run's folder or a Hub id
units:
  joints: null  # rad, deg, m or mm, for a dataset that policyloop did not record
  gripper: null  # opening (0 to 1) or percent, likewise
action_kind: null  # joint_position, joint_delta, joint_velocity, ee_pose or ee_delta, for a dataset that does not say
columns:
  state: null  # The state's column, or several as [a,b], where a dataset has none of the usual names
  action: null  # The action's, likewise
