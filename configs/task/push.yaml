# @package _global_
# Push a block to a target
task_name: push
task:
  _target_: policyloop.sim.tasks.push.Push
  varied_starts: false  # Start from awkward poses too
