# LeRobot's SO-100 and SO-101 default: degrees from the middle of each sweep, and a gripper from 0 to 100
defaults: [identity, _self_]
joints: lerobot_deg
gripper: percent
