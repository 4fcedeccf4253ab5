# A model behind a GR00T server, N1.5 to N1.7. An API token comes from POLICYLOOP_API_KEY
defaults: [_server, _self_]
_target_: policyloop.policies.remote.groot.GrootPolicy
address: tcp://127.0.0.1:5555
flat: false  # The server was started with its simulation wrapper
