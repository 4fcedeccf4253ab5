#!/bin/sh
# Record demonstrations, train ACT on them with LeRobot, and run it in simulation:
#
#   sh examples/lerobot_policy.sh LEROBOT_ENVIRONMENT [FOLDER]
#
# Both LeRobot and policyloop must be installed in that environment. The defaults finish in minutes on a CPU,
# and are far too small to learn the task. Raise them with EPISODES, STEPS and DEVICE.
set -eu
environment=${1:?Give the folder of the environment that has LeRobot, such as .venv-interop}
out=${2:-runs/lerobot}
device=${DEVICE:-cpu}

# LeRobot 0.7 tracks a run with Trackio, on the Hub if you are logged in. 0.6 has wandb in its place.
version=$("$environment/bin/python" -c 'from importlib.metadata import version; print(version("lerobot"))')
case $version in
    0.6.*) tracker=wandb ;;
    *) tracker=trackio ;;
esac

policyloop collect episodes="${EPISODES:-3}" out="$out/demos"

"$environment/bin/lerobot-train" \
    --dataset.repo_id=local/demos --dataset.root="$out/demos/dataset" --dataset.video_backend=pyav \
    --policy.type=act --policy.device="$device" --policy.push_to_hub=false \
    --policy.pretrained_backbone_weights=null --policy.chunk_size=24 --policy.n_action_steps=24 \
    --policy.dim_model=64 --policy.dim_feedforward=256 --policy.optimizer_lr=3e-4 \
    --steps="${STEPS:-60}" --batch_size=4 --num_workers=0 --"$tracker".enable=false --output_dir="$out/act"

policyloop eval policy=lerobot policy.path="$out/act" policy.python="$environment" policy.device="$device" \
    episodes=1 max_ticks=60 latency_ms=100 out="$out/eval"
