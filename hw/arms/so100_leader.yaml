# The SO-100 leader, in its follower's frame.
format: 1
base: so100
lerobot_folders: [teleoperators/so_leader, teleoperators/so100_leader]
