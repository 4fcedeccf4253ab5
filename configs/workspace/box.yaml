# Keep the end effector above a floor and inside a box
_target_: policyloop.robot.control.workspace.Workspace
floor: null  # The end effector's lowest height in metres, such as 0.005
low: null  # One corner, as [x,y,z] in metres in the model's frame
high: null  # The opposite one
kinematics:
  _target_: policyloop.sim.kinematics.MujocoModels
  model: null  # so101, koch or an MJCF file; null chooses by the robot's name
  site: gripperframe  # The end effector in that model: a site or a body. Without a gripperframe it is looked for
  scene: ${oc.select:backend.model,null}  # The model of a simulated arm, unless `model` names one
