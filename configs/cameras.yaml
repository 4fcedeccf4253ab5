defaults:
  - backend: so101
  - _self_

out: null  # The folder for the snapshots; null makes a new one under runs/
# backend=sim refers to these. The quotes keep them out of --help.
"task": unused
"disturbance": unused
guide:
  _target_: policyloop.hw.previews.preview
