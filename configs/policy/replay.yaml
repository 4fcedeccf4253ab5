# A dataset's recorded actions
_target_: policyloop.policies.replay.ReplayPolicy
path: ???  # A LeRobot dataset, a run's folder or a Hub id
episode: null  # Which one; null is the one recorded with the episode's seed, or else each in turn
action_kind: null  # joint_position, joint_delta, joint_velocity, ee_pose or ee_delta, for a dataset that does not say
columns:
  state: null  # The state's column, or several as [a,b], where a dataset has none of the usual names
  action: null  # The action's, likewise
