# Recorded observations, to compare a policy's actions with the recorded ones before an arm moves
_target_: policyloop.robot.data.playback.DatasetBackend
path: ???  # A LeRobot dataset, or a run's folder
units:
  joints: null  # rad, deg, m or mm, for a dataset that policyloop did not record
  gripper: null  # opening (0 to 1) or percent, likewise
