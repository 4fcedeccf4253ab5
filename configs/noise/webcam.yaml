# Cheap cameras in a busy room, and imprecise joints, for any simulator; an amount of 0 turns its effect off
_target_: policyloop.sim.noise.NoisyBackend
brightness: 1  # Of the room; 0.8 is 20% dimmer
pixels: 4  # The standard deviation of each pixel's noise, in levels of 255
exposure: 0.1  # The exposure drifts up and down by this share
white_balance: 0.03  # Red and blue each drift by this share
drift_s: 2  # About how long exposure, white balance and blur take to go up and down once
blur: 0.006  # The blur's greatest standard deviation, as a share of the picture's width
repeats: 0.1  # The chance that a camera gives its last frame again
displacement: 0.02  # A camera is off by up to this share of its width, for a whole episode
passers_per_minute: 20  # Shapes that cross along the top, left or right edge, over all cameras
passer_reach: 0.12  # How far they reach into the picture at most, as a share of it
joints: 0.0005  # The standard deviation of measured joints, as a share of each one's range
actions: 0.0005  # Likewise for actions, which stay within their range and speed limit
