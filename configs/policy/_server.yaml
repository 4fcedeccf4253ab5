timeouts:
  _target_: policyloop.robot.transport.foreign.peer.Timeouts
  connect_timeout_s: ${oc.select:link.connect_timeout_s,5}
  warm_up_timeout_s: ${oc.select:link.warm_up_timeout_s,120}
  request_timeout_s: ${oc.select:link.request_timeout_s,5}
