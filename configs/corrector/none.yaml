# @package _global_
# Play rows as they were planned
corrector: null
