# Adjust each action, within a bound, from the newest observation
_target_: policyloop.policies.shipped.residual_corrector
path: ${oc.select:policy.path,null}  # A folder written by train; by default the policy's, or the shipped one
task: ${task_name}
