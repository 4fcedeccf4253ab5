# @package _global_
# Only the joints are limited
workspace: null
