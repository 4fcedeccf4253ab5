# Ask ahead by the measured delay, and soften the jump to the new chunk
_target_: policyloop.robot.control.strategies.Async
fade: 4  # The most actions that the fade takes
adaptive: true  # Fade only as far as the jump would stand out; false always takes all of them
