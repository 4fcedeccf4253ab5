# @package _global_
# Put a cube on a pad
task_name: pick_place
task:
  _target_: policyloop.sim.tasks.pick_place.PickPlace
  varied_starts: false  # Start from awkward poses too
