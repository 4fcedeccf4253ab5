# Two SO-101 arms. Their keys are those of so101, under backend.arms.left and backend.arms.right
defaults:
  - so101@arms.left
  - so101@arms.right
  - _self_
_target_: policyloop.hw.combined.Combined
cameras: {}  # Shared by both arms. NAME: PATH; see docs/cameras.md
