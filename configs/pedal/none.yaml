# @package _global_
# No pedal
pedal: null
