# The policy takes the robot's own names, order and units, except as these keys say
_target_: policyloop.robot.control.mapping.Mapping
cameras: {}  # The policy's name for each camera it gets, such as cameras.top=front; empty is all of them
sensors: {}  # Likewise for depth, force and other sensors, such as sensors.wrench=wrist_force
image_size: null  # [height,width] for a policy that declares none
pad: false  # Resize with black padding, as openpi does, instead of stretching
state: null  # The joints that it reads, in its order: a list, or named groups of them
action: null  # Likewise those that it commands; null follows state
joints: native  # native (rad), deg, lerobot_deg or lerobot_range (-100 to 100)
gripper: opening  # opening (0 closed, 1 open), percent, closure (the reverse) or [closed,open]
action_gripper: null  # If actions use another convention than the state
channels: {}  # A name, scale and offset by joint, such as channels.wrist_roll.scale=-1
relative: false  # Actions are offsets from the observed joints: true for all but grippers, or a list
