#!/bin/sh
# A weak policy learns from the rollouts in which the expert had to take over.
# usage: sh examples/learn_from_takeovers.sh [FOLDER]
set -eu
mkdir -p "${1:-runs/takeovers}"
cd "${1:-runs/takeovers}"
calm="disturbance=none task.varied_starts=false policy.rows=12"
further="checkpoint=weak tune_encoder=true fit=policy steps.encoder=500 steps.flow=1500 threads=1"

# Four demonstrations are too few.
policyloop collect episodes=4 $calm out=demos
policyloop train dataset=demos fit=policy steps.encoder=300 steps.flow=800 threads=1 out=weak

# The expert takes over whenever the arm stalls, and the policy learns from that.
policyloop eval policy.path=weak teleop=expert episodes=30 seed=2000000 out=rollouts
policyloop train "dataset=[demos,rollouts]" $further out=corrected

# For comparison: plain demonstrations of the same 30 scenes.
policyloop collect episodes=30 seed=2000000 $calm out=more_demos
policyloop train "dataset=[demos,more_demos]" $further out=demonstrated

# Fresh seeds, and no takeover.
for policy in weak corrected demonstrated; do
    policyloop eval policy.path=$policy episodes=100 seed=100000 record=false out=eval-$policy
done
policyloop compare eval-corrected eval-demonstrated
policyloop compare eval-weak eval-corrected gate=true
