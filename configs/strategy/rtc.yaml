# Guide a flow policy to agree with the rest of the old chunk
_target_: policyloop.robot.control.strategies.Rtc
mask: exp  # How agreement fades after the delay: exp, linear, ones or zeros
jacobian: identity  # identity, or full at the cost of a backward pass a step
max_weight: 4.0  # The guidance's cap; keep it at or below the policy's flow steps
