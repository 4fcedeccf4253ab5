# Each joint's change over one tick
_target_: robot.control.spaces.joint.JointDelta
