# Replan when the images do not change as the executed actions predict
_target_: policies.shipped.latent_monitor
path: ${oc.select:policy.path,null}  # A folder written by train; by default the policy's, or the shipped one
task: ${task_name}
false_alarm_rate: 0.1  # The share of good episodes that may raise an alarm
