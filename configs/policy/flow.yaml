# The small flow-matching camera policy
_target_: policyloop.policies.flow.policy.FlowPolicy
path: null  # A folder written by train, or a release's such as pick_place@0.1.0; null is the task's shipped checkpoint
task: ${oc.select:task_name,''}
steps: 4  # Flow steps a chunk
device: cpu  # cpu, cuda or mps
half: false  # Compute in bfloat16, which is for GPUs
engine: null  # onnx or torch; null is onnx on a CPU at full precision
