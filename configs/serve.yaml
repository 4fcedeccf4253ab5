defaults:
  - task: pick_place
  - policy: flow
  - _self_

bind: tcp://127.0.0.1:5555  # Where to listen; port * picks a free one
insecure: false  # Allow an address beyond loopback, where anyone who can reach it may use the policy
