# @package _global_
# Perfect cameras, encoders and motors
noise: null
