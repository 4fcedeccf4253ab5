defaults:
  - loop
  - _self_
  - override strategy: sync

words: []  # The study: horizon, errors or monitor
record: false
horizon: 4  # errors: actions executed between inferences

horizons: [1, 4, 8, 16, 32]  # horizon: actions executed between inferences, one cell each
retrain: null  # horizon: train a policy for each expert and context; null is true unless you name a policy
training:
  experts: [memoryless, pausing]  # Who demonstrates
  contexts: [1, 4, 12]  # How many ticks of observations a policy reads
  demonstrations: 200  # For each expert
  pause_ticks: 8  # The length of each of the pausing expert's pauses
  steps: 6000  # For each policy
  checkpoint: null  # The flow policy whose encoder they all keep; null is the task's shipped one
  seed: 0
  device: cpu  # cpu, cuda or mps
  threads: null  # For the CPU; null is all cores
starter:
  _target_: policyloop.policies.flow.starter.write_starter
  _partial_: true

error_mm: 3  # errors: how far the end effector's target is moved, for one tick
directions: 8  # errors: branches at each state
windows: [8, 24]  # errors: each K, the ticks over which a rate is fitted
every: 7  # errors: ticks between probed states
kinematics:
  _target_: policyloop.sim.kinematics.MujocoModels
  model: null  # errors: so101, koch or an MJCF file; null chooses by the robot's name
  site: gripperframe  # errors: the end effector in that model: a site or a body. Without a gripperframe it is looked for
  scene: ${oc.select:backend.model,null}  # The model of a simulated arm, unless `model` names one

window: 3  # monitor: an alarm counts if it comes at most this many ticks after the event
edits:
  seed: 0  # For each edit's tick, direction and camera
  camera: null  # The camera to edit; null draws one each time
  object_shift: 0.06  # How far the object moves, as a share of the picture's width
  object_box: null  # The object, as [left,top,right,bottom] in shares of the picture; null looks for one
  camera_shift: 0.05  # How far a bump moves the picture, as a share of its width
  light: 0.2  # How much brighter or darker every picture becomes
