defaults:
  - _self_
  - mapping: identity
  - _link

_target_: policyloop.policies.training.trainer.Trainer
dataset: ???  # A LeRobot dataset, a run folder or a Hub id, or several as [a,b]
columns:
  state: null  # The state's column, or several as [a,b], where a dataset has none of the usual names
  action: null  # The action's, likewise
out: null  # The folder to write; null makes a new one under runs/
resume: false  # Carry on an interrupted run in that folder
fit: all  # all (a policy and its monitor), policy, monitor or corrector
checkpoint: null  # A trained policy to start from
policy: null  # For fit=corrector: any policy, in place of a checkpoint, such as policy=openpi
tune_encoder: false  # Train that policy's encoder further too; false keeps it as it is
intervention_weight: 1  # Draw the frames of a takeover this many times as often as others
cameras: null  # Such as [front]; null is all of them, and [] learns from the state alone
image_size: 96  # Frames are resized to this square
augment: null  # Vary light, colour and framing, unless false
chunk_rows: 32  # Actions in a chunk
history: [0]  # Ticks of the observations to read, such as [-4,0]
max_delay: 12  # The longest latency, in ticks, to train for
encoder: null  # The monitor's features: dense, policy, small, or a name such as facebook/dinov2-small; null is dense
mask: {}  # What the dense monitor ignores, as CAMERA: [left, top, right, bottom] in shares of the picture
false_alarm_rate: 0.1  # A monitor that is not dense must have enough held-out episodes for this
monitor_gap: 2  # Ticks over which such a monitor predicts
corrector_bound:
  joints: 0.2  # The largest correction, in the dataset's units
  gripper: 0.0  # Likewise; 0 leaves it to the policy
units:
  joints: null  # rad, deg, m or mm, for a dataset that policyloop did not record
  gripper: null  # opening (0 to 1) or percent, likewise
action_kind: null  # joint_position, joint_delta, joint_velocity, ee_pose or ee_delta, for a dataset that does not say
steps:
  encoder: 2500
  flow: 12000
  monitor: 4000
  corrector: 10000
validation_fraction: 0.1  # Of the episodes. The dense monitor holds out at least 40%, or 100
trackers: null  # Log the curves to tensorboard, wandb or [tensorboard,wandb] too
seed: 0
device: cpu  # cpu, cuda or mps
half: false  # Compute in bfloat16, which is for GPUs
threads: null  # For the CPU; null is all cores
