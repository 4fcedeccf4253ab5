# Jog the joints with the arrow keys
_target_: policyloop.hw.keyboard.Keyboard
step: 0.01  # One key press, as a share of the joint's range
speed: 0.3  # The top speed, as a share of the range a second
