# A model behind an openpi server. An API key comes from POLICYLOOP_API_KEY
defaults: [_server, _self_]
_target_: policyloop.policies.remote.openpi.OpenPiPolicy
address: ws://127.0.0.1:8000
preset: plain  # The observation's layout: plain, flat, aloha, droid (speeds), droid_position or libero
rate_hz: null  # The rate that it was trained at; null is the preset's, or else the robot's
sensors: ${oc.select:mapping.sensors,null}  # The sensors to send under plain or flat; by default those that mapping.sensors names
