"""Rebuild a task's shipped policy and monitor from nothing: `python benchmarks/rebuild_checkpoint.py TASK`.

The work is kept under runs/rebuild/TASK, and running this again carries it on.
"""

import shutil
import subprocess
import sys
from pathlib import Path

from policies.shipped import SHIPPED

# Keys for `collect` and for `train`.
RECIPES = {
    "pick_place": (["episodes=700"], []),
}


def policyloop(command: str, out: Path, *keys: str) -> None:
    arguments = [command, *keys, f"out={out}", "resume=true"]
    print("policyloop", *arguments, flush=True)
    subprocess.run([sys.executable, "-P", "-m", "robot.cli", *arguments], check=True)


def rebuild(task: str) -> None:
    collect_keys, train_keys = RECIPES[task]
    demos, policy, rollouts, monitor = (
        Path("runs/rebuild", task, name) for name in ("demos", "policy", "rollouts", "monitor")
    )
    policyloop("collect", demos, f"task={task}", "policy.rows=12", *collect_keys)
    if not (policy / "policy.json").exists():
        policyloop("train", policy, f"dataset={demos}", "fit=policy", "threads=1", *train_keys)
    # The monitor learns from the policy's own rollouts, with the stalls and recoveries that it will meet.
    rough = [
        "strategy=sync",
        "horizon=16",
        "latency_ms=0+-130",
        "disturbance=drill",
        "episodes=300",
        "seed=2000000",
    ]
    policyloop("eval", rollouts, f"task={task}", f"policy.path={policy}", *rough)
    if not (monitor / "monitor.json").exists():
        keys = ["fit=monitor", f"checkpoint={policy}", "validation_fraction=0.4", "threads=1"]
        policyloop("train", monitor, f"dataset={rollouts}", *keys)
    (SHIPPED / task).mkdir(exist_ok=True)
    for file in [*policy.glob("policy.*"), *monitor.glob("monitor*")]:
        shutil.copy(file, SHIPPED / task)


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in RECIPES:
        sys.exit(f"Name one task: {', '.join(RECIPES)}.")
    rebuild(sys.argv[1])
