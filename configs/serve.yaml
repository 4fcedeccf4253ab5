defaults:
  - task: pick_place
  - policy: flow
  - _self_

protocol: policyloop  # policyloop, or openpi or groot for those projects' clients
bind: null  # Where to listen; null is 127.0.0.1:5555, or 8000 for openpi; port * picks a free one
keys: null  # The folder from `policyloop keys`: encrypt, and let in only its clients
insecure: false  # Allow an address beyond loopback without keys, where anyone who can reach it may use the policy
cameras: {}  # For openpi and groot: the client's name for each camera, such as cameras.front=cam_high
instruction: null  # For openpi and groot: the text for the policy when a client sends none
generation: n1.7  # For groot: whose modality config to send, n1.5, n1.6 or n1.7
robot:  # For openpi and groot: the client's robot, if the policy does not know its own joints
  joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll, gripper]
  cameras: [front, wrist]
  sensors: []  # Such as [{name: wrist, kind: force, shape: [3]}]
  rate_hz: 30
