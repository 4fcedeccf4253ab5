# MuJoCo's viewer, on the simulator's scene or on a model of the physical arm
_target_: policyloop.sim.viewer.MujocoView
model: ${oc.select:workspace.kinematics.model,null}  # For a physical arm: so101, koch or an MJCF file; null chooses by the robot's name
