"""Rebuild a task's shipped policy and monitor from nothing: `python benchmarks/rebuild_checkpoint.py TASK`.

The work is kept under runs/rebuild/TASK, and running this again carries it on.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from msgspec.structs import replace

from policyloop.policies.flow.card import CARD, Card
from policyloop.policies.shipped import SHIPPED
from policyloop.robot.files import read_json, write_json

# Keys for `collect` and for `train`.
RECIPES = {
    "pick_place": (["episodes=700"], []),
    "conveyor": (["episodes=700"], ["history=[-3,0]"]),
    "push": (["episodes=600"], []),
}
# A longer belt lets the recordings show second attempts too.
SCENES = {"conveyor": ["task.reach=0.2"]}
# The monitor learns from the policy's own rollouts, with the stalls and cameras that it will meet.
ROLLOUTS = {
    "rough": "seed=2000000 episodes=200 noise=webcam strategy=sync horizon=16 latency_ms=0+-130 "
    "disturbance=mixed",
    "long": "seed=2100000 episodes=100 strategy=sync horizon=32",
    "usual": "seed=2200000 episodes=100 noise=webcam latency_ms=100",
    "harsh": "seed=2300000 episodes=100 strategy=async latency_ms=0..200 noise=webcam noise.brightness=0.7 "
    "noise.pixels=7 noise.repeats=0.2 noise.displacement=0.03 noise.exposure=0.2 noise.passers_per_minute=40",
}
# Half of these fail. Long plans score highest on the belt, so they alone are calm, and set the threshold.
CONVEYOR_ROLLOUTS = {
    "rough": ROLLOUTS["rough"].replace("mixed", "shove"),
    "long": ROLLOUTS["long"].replace("episodes=100", "episodes=500"),
    "usual": ROLLOUTS["usual"] + " disturbance=shove",
}
ABOVE_THE_TABLE = (0.0, -0.902, 0.615, 1.546, -1.522, 0.25)
STARTS = {
    "pick_place": ABOVE_THE_TABLE,
    "conveyor": ABOVE_THE_TABLE,
    "push": (-0.623, -0.701, 0.33, 1.438, -2.145, 0.15),
}
WITH_CORRECTOR = {"conveyor": ["corrector_bound.joints=0.3", "corrector_bound.gripper=0.15"]}


def policyloop(command: str, out: Path, *keys: str) -> None:
    arguments = [command, *keys, f"out={out}", "resume=true"]
    print("policyloop", *arguments, flush=True)
    subprocess.run([sys.executable, "-P", "-m", "policyloop.robot.cli", *arguments], check=True)


def rebuild(task: str) -> None:
    collect_keys, train_keys = RECIPES[task]
    scene = [f"task={task}", *SCENES.get(task, [])]
    work = Path("runs/rebuild", task)
    demos, policy = work / "demos", work / "policy"
    policyloop("collect", demos, *scene, "policy.rows=12", *collect_keys)
    policyloop(
        "train", policy, f"dataset={demos}", "fit=policy", "threads=1", "steps.encoder=4000", *train_keys
    )
    rollouts = CONVEYOR_ROLLOUTS if task == "conveyor" else ROLLOUTS
    for name, keys in rollouts.items():
        policyloop("eval", work / name, f"task={task}", f"policy.path={policy}", *keys.split())
    datasets = ",".join(str(work / name) for name in rollouts)
    policyloop(
        "train", work / "monitor", f"dataset=[{datasets}]", "fit=monitor", "threads=1", "steps.monitor=6000"
    )
    if task in WITH_CORRECTOR:
        policyloop(
            "train",
            work / "corrector",
            f"dataset={demos}",
            "fit=corrector",
            *WITH_CORRECTOR[task],
            f"checkpoint={policy}",
            "threads=1",
        )
    (SHIPPED / task).mkdir(exist_ok=True)
    for part in ("policy", "monitor", "corrector"):
        for file in (work / part).glob(f"{part}*"):
            shutil.copy(file, SHIPPED / task)
    # Demonstrations begin in awkward poses too. An arm is to start in the middle of where evaluations do.
    card = read_json(SHIPPED / task / CARD, Card)
    card.spec = replace(card.spec, start_state=STARTS[task])
    write_json(SHIPPED / task / CARD, card)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in RECIPES:
        sys.exit(f"Name one task: {', '.join(RECIPES)}.")
    rebuild(sys.argv[1])
