# @package _global_
# No policy: teleop drives throughout
policy: null
