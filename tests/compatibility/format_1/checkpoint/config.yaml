# policyloop configuration, format 1
_target_: policies.training.trainer.Trainer
dataset: demos
out: checkpoint
resume: false
fit: all
checkpoint: null
tune_encoder: false
intervention_weight: 1
cameras: null
image_size: 32
chunk_rows: 8
history:
- 0
max_delay: 12
encoder: null
false_alarm_rate: 0.5
monitor_gap: 2
corrector_bound:
  joints: 0.2
  gripper: 0.0
units:
  joints: null
  gripper: null
steps:
  encoder: 4
  flow: 4
  monitor: 4
  corrector: 10000
validation_fraction: 0.5
seed: 0
device: cpu
half: false
threads: 1
