# Where the end effector should be, through inverse kinematics
_target_: policyloop.robot.control.spaces.end_effector.EePose
rotation: rotvec  # quaternion (x, y, z, w), rotvec, 6d, euler (fixed x, y, z) or none
position_tolerance: 0.002  # A target that is missed by more metres is out of reach
orientation_tolerance: 0.35  # Likewise in radians
orientation_weight: 0.01  # The metres of error that a radian counts as
kinematics:
  _target_: policyloop.sim.kinematics.MujocoModels
  model: null  # so101, koch or an MJCF file; null chooses by the robot's name
  site: gripperframe  # The end effector in that model: a site or a body. Without a gripperframe it is looked for
  scene: ${oc.select:backend.model,null}  # The model of a simulated arm, unless `model` names one
