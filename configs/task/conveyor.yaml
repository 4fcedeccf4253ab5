# @package _global_
# Pick a cube off a jerky belt; it needs history and punishes delay
task_name: conveyor
task:
  _target_: policyloop.sim.tasks.conveyor.Conveyor
  varied_starts: false  # Start from awkward poses too
  reach: 0.12  # Metres along the belt, to either side, beyond which the cube is lost
