# Any arm behind ROS 2 topics. It needs no ROS installation, and honours ROS_DOMAIN_ID
defaults: [_lab, _self_]
_target_: policyloop.hw.lab.ros2.Ros2Arm
joints: {}  # NAME: {range, max_speed, max_acceleration, unit, gripper}, in the controller's order
state_topic: /joint_states  # Or a list of them
command_topic: ???  # Such as /arm_controller/commands
controller: forward  # forward (Float64MultiArray), trajectory (JointTrajectory) or joint_state (JointState)
gripper_topic: null  # For a gripper that has a controller of its own
gripper_controller: forward
wrenches: {}  # NAME: a topic of WrenchStamped
name: ros2  # The robot's. One such as so101, fr3 or ur5e also chooses its kinematic model
feed: null  # A twin's feed, which resets the scene and judges the task
servo_rate_hz: 100.0  # How often the servo process sends a setpoint
