# @package _global_
# Execute actions as the policy predicted them
corrector: null
