# Cameras, joints, chunks and the monitor in Rerun; needs the rerun extra
_target_: policyloop.robot.watching.rerun.RerunView
file: null  # Save a recording, such as run.rrd, and open no window
