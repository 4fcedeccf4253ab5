# @package _global_
# The backend's own actions, such as joint positions
action_space: null
