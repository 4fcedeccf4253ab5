defaults:
  - loop
  - _trial
  - _self_

clock: wall
episodes: null  # How many to collect or evaluate; null is until stopped
console:
  port: 0  # On 127.0.0.1; 0 is any free one
  heartbeat_s: 2  # The arm holds when whoever started its motion has been silent this long
  runs: null  # The folder that Results lists; null is runs/, or `out` if that lies elsewhere
  kinematics:
    _target_: policyloop.sim.kinematics.MujocoModels
    model: null  # The arm that previews are drawn on: so101, koch or an MJCF file; null chooses by the robot's name
    site: gripperframe  # The end effector in that model: a site or a body. Without a gripperframe it is looked for
    scene: ${oc.select:backend.model,null}  # The model of a simulated arm, unless `model` names one
