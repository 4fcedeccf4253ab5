# Each joint's change per second
_target_: robot.control.spaces.joint.JointVelocity
