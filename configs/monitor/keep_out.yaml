# The rules, and a box that the end effector must not enter
defaults:
  - rules
  - _self_

keep_out:
  _target_: policyloop.robot.control.monitors.rules.KeepOut
  low: ???  # One corner, as [x,y,z] in metres in the model's frame
  high: ???  # The opposite one
  verdict: stop  # For a chunk that would enter. An end effector that is inside always stops
  lookahead_s: 0.5  # How much of the chunk is checked
  kinematics:
    _target_: policyloop.sim.kinematics.MujocoModels
    model: null  # so101, koch or an MJCF file; null chooses by the robot's name
    site: gripperframe  # The end effector in that model: a site or a body. Without a gripperframe it is looked for
    scene: ${oc.select:backend.model,null}  # The model of a simulated arm, unless `model` names one
