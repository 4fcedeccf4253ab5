# Your own function from a Request to a chunk, or your own class
_target_: policyloop.policies.python.python_policy
target: ???  # Such as my_file.py:my_function or my_file.py:MyPolicy
options: {}  # Keyword arguments for the class, or for each call of the function
history: [0]  # Ticks of the observations that a function gets, such as [-4,0]
privileged: null  # true gives it a simulator's true state in request.privileged, as for an expert
found:
  _target_: ${policy.target}
  _partial_: true
