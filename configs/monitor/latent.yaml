# Replan when the images do not change as the executed actions predict
_target_: policyloop.policies.shipped.latent_monitor
path: ${oc.select:policy.path,null}  # A folder written by train; by default the policy's, or the shipped one
task: ${task_name}
false_alarm_rate: 0.1  # The share of good episodes that may raise an alarm
threshold: conformal  # conformal (from false_alarm_rate) or rolling_median (from the recent scores)
alert_horizon: 8  # After an alarm, infer at least every so many actions
alert_ticks: 0  # For this long, such as 20; 0 is off
guidance: 0  # How hard to guide the new chunk against the deviation, such as 1; 0 is off
resize: false  # Accept the cameras it was fitted for at another resolution
