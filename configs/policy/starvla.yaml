# A model behind a StarVLA server. An API key comes from POLICYLOOP_API_KEY
defaults: [_server, _self_]
_target_: policyloop.policies.remote.starvla.StarVlaPolicy
address: ws://127.0.0.1:10093
unnorm_key: null  # Whose statistics turn its output into actions; null is the server's default
send_state: true  # false for a model that was trained on images and text alone
normalization: null  # How training scaled the state: none, min_max, q99, mean_std or binary, or one for each key
statistics: null  # The checkpoint's dataset_statistics.json, for that
follow_keys: true  # Order the joints as the server names them; false keeps the mapping's order
options: {}  # Passed to the model, such as options.num_ddim_steps=10
