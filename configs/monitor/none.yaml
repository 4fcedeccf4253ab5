# @package _global_
# Replan by the horizon alone
monitor: null
