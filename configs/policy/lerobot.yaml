# A LeRobot checkpoint of any type that predicts chunks, or a LoRA adapter of one
_target_: policyloop.policies.lerobot_adapter.policy.LeRobotPolicy
path: ???  # lerobot-train's output folder, a pretrained_model folder, or a Hub id
python: null  # The interpreter of LeRobot's environment; null is this one
device: cpu  # cpu, cuda or mps
rate_hz: null  # The rate that it was trained at; null is its training dataset's
cameras: null  # Which of a VLA's cameras to use; null is those that it was trained with
trust_remote_code: false  # Whether code that the checkpoint names may run, such as its tokenizer's
