# For backend=two_so101. Their keys are those of so101_leader, under teleop.arms.left and teleop.arms.right
defaults:
  - so101_leader@arms.left
  - so101_leader@arms.right
  - _self_
_target_: policyloop.hw.leaders.Leaders
