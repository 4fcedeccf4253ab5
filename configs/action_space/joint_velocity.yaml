# Each joint's change per second
_target_: policyloop.robot.control.spaces.joint.JointVelocity
