# @package _global_
# No teleoperator
teleop: null
