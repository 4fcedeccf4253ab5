"""Rebuild a task's shipped policy and monitor from nothing: `python benchmarks/rebuild_checkpoint.py TASK`.

The work is kept under runs/rebuild/TASK, and running this again carries it on.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from policyloop.policies.shipped import SHIPPED

# Keys for `collect` and for `train`.
RECIPES = {
    "pick_place": (["episodes=700"], []),
    "conveyor": (["episodes=700"], ["history=[-3,0]"]),
    "push": (["episodes=600"], []),
}
# A longer belt lets the recordings show second attempts too.
SCENES = {"conveyor": ["task.reach=0.2"]}
WITH_CORRECTOR = {"conveyor": ["corrector_bound.joints=0.3", "corrector_bound.gripper=0.15"]}


def policyloop(command: str, out: Path, *keys: str) -> None:
    arguments = [command, *keys, f"out={out}", "resume=true"]
    print("policyloop", *arguments, flush=True)
    subprocess.run([sys.executable, "-P", "-m", "policyloop.robot.cli", *arguments], check=True)


def rebuild(task: str) -> None:
    collect_keys, train_keys = RECIPES[task]
    scene = [f"task={task}", *SCENES.get(task, [])]
    work = Path("runs/rebuild", task)
    demos, policy, rollouts = work / "demos", work / "policy", work / "rollouts"
    policyloop("collect", demos, *scene, "policy.rows=12", *collect_keys)
    policyloop("train", policy, f"dataset={demos}", "fit=policy", "threads=1", *train_keys)
    # The monitor learns from the policy's own rollouts, with the stalls and recoveries that it will meet.
    rough = ["strategy=sync", "horizon=16", "latency_ms=0+-130", "disturbance=drill", "episodes=300"]
    policyloop("eval", rollouts, *scene, f"policy.path={policy}", "seed=2000000", *rough)
    on_policy = [f"checkpoint={policy}", "threads=1"]
    policyloop(
        "train", work / "monitor", f"dataset={rollouts}", "fit=monitor", "validation_fraction=0.4", *on_policy
    )
    if task in WITH_CORRECTOR:
        policyloop(
            "train",
            work / "corrector",
            f"dataset={demos}",
            "fit=corrector",
            *WITH_CORRECTOR[task],
            *on_policy,
        )
    (SHIPPED / task).mkdir(exist_ok=True)
    for part in ("policy", "monitor", "corrector"):
        for file in (work / part).glob(f"{part}*"):
            shutil.copy(file, SHIPPED / task)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in RECIPES:
        sys.exit(f"Name one task: {', '.join(RECIPES)}.")
    rebuild(sys.argv[1])
