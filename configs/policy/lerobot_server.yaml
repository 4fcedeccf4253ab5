# A model behind lerobot-policy-server, of LeRobot 0.7. It needs the zenoh extra, and neither LeRobot nor torch
defaults: [_server, _self_]
_target_: policyloop.policies.remote.lerobot.LeRobotServerPolicy
address: tcp/127.0.0.1:7447  # The server, or a Zenoh router
deployment: null  # Its name; null is the only one at that address
semantics: null  # The server's name for its units and conventions. If given, any other is refused
zenoh_config: null  # A Zenoh configuration file, such as for TLS
