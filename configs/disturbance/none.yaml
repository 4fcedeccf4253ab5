# @package _global_
# A calm scene
disturbance: null
