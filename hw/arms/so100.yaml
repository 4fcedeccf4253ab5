# The SO-100 follower has the SO-101's servos and joints, and is given the same frame.
format: 1
base: so101
lerobot_folders: [robots/so_follower, robots/so100_follower]
