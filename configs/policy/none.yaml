# @package _global_
# No policy: the teleoperator is in control throughout
policy: null
