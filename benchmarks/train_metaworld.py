"""Record, train and evaluate on a Meta-World task: `python -m benchmarks.train_metaworld TASK [KEY ...]`.

The keys go to the evaluation. The work is kept under runs/metaworld/TASK, and a second call carries it on.
"""

import sys
from pathlib import Path

from benchmarks.rebuild_checkpoint import policyloop

TASKS = {
    "drawer-open-v3": "easy",
    "peg-insert-side-v3": "medium",
    "push-v3": "hard",
    "pick-place-wall-v3": "very hard",
}
"""Those of docs/results.md, with their groups (Seo et al., arXiv 2206.14244). They were named beforehand."""
MAX_TICKS = 200
# With noise on its actions, the expert also shows how to come back to its path (DART, arXiv 1703.09327).
_DEMONSTRATIONS = "episodes=150 policy.rows=4 horizon=4 noise=webcam noise.actions=0.1"
_CLEAN_CAMERA = (
    "pixels",
    "exposure",
    "white_balance",
    "blur",
    "repeats",
    "displacement",
    "passers_per_minute",
)
_TRAINING = "fit=policy chunk_rows=50 max_delay=25 augment=false steps.encoder=2500 steps.flow=5000 threads=1"


def scene(task: str) -> list[str]:
    return ["backend=metaworld", f"backend.task={task}", f"max_ticks={MAX_TICKS}"]


def folder(task: str) -> Path:
    return Path("runs/metaworld", task)


def train(task: str) -> Path:
    """Returns the policy's folder."""
    demos, policy = folder(task) / "demos", folder(task) / "policy"
    clean = [f"noise.{key}=0" for key in _CLEAN_CAMERA]
    if not (policy / "policy.json").exists():
        policyloop("collect", demos, *scene(task), *_DEMONSTRATIONS.split(), *clean)
        policyloop("train", policy, f"dataset={demos}", *_TRAINING.split())
    return policy


def fit_monitor(task: str) -> Path:
    """To the policy's own rollouts. Returns the monitor's folder."""
    rollouts, monitor = folder(task) / "rollouts", folder(task) / "monitor"
    keys = ["strategy=sync", "horizon=50", "episodes=100", "seed=2000000"]
    if not (monitor / "monitor.json").exists():
        policyloop("eval", rollouts, *scene(task), f"policy.path={train(task)}", *keys)
        policyloop("train", monitor, f"dataset={rollouts}", "fit=monitor", "steps.monitor=2000", "threads=1")
    return monitor


if __name__ == "__main__":
    if len(sys.argv) < 2 or "=" in sys.argv[1]:
        sys.exit(f"Name any of Meta-World's tasks, such as {', '.join(TASKS)}.")
    task, *keys = sys.argv[1:]
    name = "-".join(["eval", *keys]).replace("/", "_")
    policyloop("eval", folder(task) / name, *scene(task), f"policy.path={train(task)}", "episodes=50", *keys)
