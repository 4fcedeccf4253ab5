# Each joint's change over one tick
_target_: policyloop.robot.control.spaces.joint.JointDelta
