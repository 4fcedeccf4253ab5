# Half of the episodes are calm, and the others are disturbed
_target_: policyloop.sim.disturbances.Mixed
kinds: [shove]  # An episode gets one of these: shove, creep, slip, bump, cover or drill
