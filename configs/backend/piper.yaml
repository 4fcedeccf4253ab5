# An AgileX Piper, through its maker's SDK
defaults: [_lab, _self_]
_target_: policyloop.hw.lab.piper.Piper
channel: ???  # Its CAN bus, such as can0, or the serial port of an slcan adapter
interface: socketcan  # Or slcan
gripper: true
gripper_stroke_m: 0.07
gripper_torque_nm: 1.0
