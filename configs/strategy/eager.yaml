# Ask again as soon as a reply has come, for the quickest reaction
_target_: policyloop.robot.control.strategies.Eager
requests: 1  # In flight at once. On the wall clock each needs a server of its own in policy.address
fade: 4  # The most actions that the fade takes
