# A dataset's recorded actions
_target_: policyloop.policies.replay.ReplayPolicy
path: ???  # A LeRobot dataset, or a run's folder
episode: null  # Which one; null is the one recorded with the episode's seed, or else each in turn
