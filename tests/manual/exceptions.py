"""The commands that the manual shows and these tests do not run, each with its reason.

Their keys must still compose, and the targets, modules, files and extras that they name must exist.
"""

import re

_LEROBOT = "It needs LeRobot's environment. `make interop` runs its like"
_GYM = "It needs gym-aloha and gymnasium-robotics. `make interop` runs its like"
_LAB = "It needs an arm, or multicasts. `make lab` runs its like in a network namespace"
_RAY = "Ray listens beyond loopback. tests/clusters.py runs a cluster in a network namespace"

NOT_RUN = {
    "make ...": "It installs packages, and then runs tests or benchmarks",
    "pytest ...": "It runs tests",
    "python -m benchmarks...": "It is a benchmark",
    "sh examples/learn_from_takeovers.sh": "It is a benchmark",
    "pip install ...": "It installs packages",
    "apt install libegl1 libegl-mesa0 libgl1 libgl1-mesa-dri": "It needs root",
    "sudo usermod -aG dialout $USER": "It needs root",
    "source .venv/bin/activate": "The tests' own environment is on PATH instead",
    "python3.12 -m venv ~/lerobot-env": _LEROBOT,
    "~/lerobot-env/bin/pip install 'lerobot[dataset,training,diffusion,smolvla]==0.7.1' .": _LEROBOT,
    "sh examples/lerobot_policy.sh ~/lerobot-env": _LEROBOT,
    "policyloop eval policy=lerobot policy.path=runs/lerobot/act policy.python=~/lerobot-env": _LEROBOT,
    "~/lerobot-env/bin/policyloop serve policy=lerobot policy.path=runs/lerobot/act": _LEROBOT,
    "policyloop eval policy=remote policy.address=localhost:5555": _LEROBOT,
    "policyloop check --config lerobot_arm.yaml": _LEROBOT,
    "policyloop eval policy=lerobot_server ...": _LEROBOT,
    "policyloop eval backend=fetch policy=python policy.target=examples/gym_policy.py:fetch "
    "episodes=20": _GYM,
    "policyloop eval backend=aloha policy=python policy.target=examples/function_policy.py:wave "
    "episodes=1 max_ticks=10": _GYM,
    "policyloop check backend=widowx_ai backend.address=192.168.1.2": "It needs Trossen's controller",
    "policyloop check --config-dir my_configs backend=my_rig": "It needs Trossen's controller",
    **{
        f"policyloop {command} {arm}...": _LAB
        for command in ("check", "run")
        for arm in ("backend=franka", "backend=ur", "backend=piper", "--config ros_arm.yaml")
    },
    "policyloop twin ros2=true port=~/twin": _LAB,
    "policyloop eval --config examples/ros2_twin.yaml ...": _LAB,
    "ray start --head --port=6379 --include-dashboard=false --disable-usage-stats": _RAY,
    "ray start --address=HEAD:6379 --disable-usage-stats": _RAY,
    "policyloop eval -m strategy=sync,rtc latency_ms=0,100,300 executor=ray": _RAY,
}
"""A command in full, or its start and three dots."""


def entry_for(command):
    """The key in `NOT_RUN` that covers it, if any."""
    bare = re.sub(r"^(\w+=\S* +)*(\.venv/bin/)?", "", command)
    starts = (entry for entry in NOT_RUN if entry.endswith("...") and bare.startswith(entry[:-3]))
    return command if command in NOT_RUN else next(starts, None)
