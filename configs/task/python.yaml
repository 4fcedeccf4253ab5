# @package _global_
# Your own subclass of sim.tasks.Task
task_name: python
task:
  _target_: policyloop.sim.tasks.own.python_task
  target: ???  # Such as my_file.py:MyTask
  options: {}  # Keyword arguments for the class
  model: ${oc.select:backend.model,null}
  found:
    _target_: ${task.target}
    _partial_: true
