# Replan when the images do not change as the executed actions predict
_target_: policyloop.policies.shipped.latent_monitor
path: ${oc.select:policy.path,null}  # A folder written by train; by default the policy's, or the shipped one
task: ${task_name}
false_alarm_rate: 0.1  # The share of good episodes that may raise an alarm
false_alarms_per_minute: null  # In place of that, for long episodes, such as 0.5
recalibrate: null  # true lets the threshold follow an arm's own successes
mask: {}  # What to ignore, as CAMERA: [left, top, right, bottom] in shares of the picture, or a list of those
verdict: null  # For an alarm: replan, recover, operator or stop; null is replan
replans: null  # An episode's first so many events only replan, before the verdict applies
threshold: conformal  # conformal (from false_alarm_rate) or rolling_median (from the recent scores)
alert_horizon: 8  # After an alarm, infer at least every so many actions
alert_ticks: 0  # For this long, such as 20; 0 is off
guidance: 0  # How hard to guide the new chunk against the deviation, such as 1; 0 is off
resize: false  # Accept the cameras it was fitted for at any resolution and aspect ratio
