# LeRobot's -100 to 100 over each joint's sweep, and a gripper from 0 to 100
defaults: [identity, _self_]
joints: lerobot_range
gripper: percent
