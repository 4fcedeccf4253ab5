# A USB foot pedal that sets the stop input
_target_: policyloop.hw.pedal.Pedal
path: ???  # Its device, under /dev/input/by-id
