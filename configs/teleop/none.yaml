# @package _global_
# Nobody can take over
teleop: null
