# Any of Meta-World's 50 tasks, with a Sawyer arm
_target_: policyloop.sim.metaworld.MetaWorldBackend
task: ???  # Such as push-v3
disturbance: ${disturbance}
cameras: [overview]  # Our close view, or Meta-World's own, such as [corner2,gripperPOV]
image_size: [96, 96]  # Height and width in pixels
full_state: false  # Give the policy the objects and the goal too, and not only the hand
draw_arm: false  # Draw the arm above the hand, which hides objects and takes most of the time
