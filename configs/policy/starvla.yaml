# A model behind a StarVLA server. An API key comes from POLICYLOOP_API_KEY
defaults: [_server, _self_]
_target_: policies.remote.starvla.StarVlaPolicy
address: ws://127.0.0.1:10093
unnorm_key: null  # Whose statistics turn its output into actions; null is the server's default
send_state: true  # false for a model that was trained on images and text alone
options: {}  # Passed to the model, such as options.num_ddim_steps=10
