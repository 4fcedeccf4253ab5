# The SO-101 leader, in its follower's frame.
format: 1
base: so101
lerobot_folders: [teleoperators/so_leader, teleoperators/so101_leader]
