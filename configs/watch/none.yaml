# @package _global_
# No live view
watch: null
