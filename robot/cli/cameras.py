"""List the cameras that are plugged in, show them in the terminal, and save a snapshot of each.

With an arm's configuration it shows that arm's cameras, under their names. No servo is touched.

Examples:
  policyloop cameras
  policyloop cameras --config arm.yaml
"""

from omegaconf import DictConfig

from policyloop.robot.cli.display import say
from policyloop.robot.config.compose import build, to_plain
from policyloop.robot.evaluation.runs import run_folder
from policyloop.robot.evaluation.snapshots import save_snapshots


def main(config: DictConfig) -> None:
    backend, out = to_plain(config.backend), run_folder(config.out, "cameras", resume=False)
    cameras = dict(backend.get("cameras") or {})
    for arm, node in backend.get("arms", {}).items():
        cameras |= {f"{arm}_{name}": camera for name, camera in (node.get("cameras") or {}).items()}
    seen = build(config.guide, cameras=cameras, feed=backend.get("feed"), port=backend.get("port"))
    say("\n".join([*save_snapshots(seen, out), f"Snapshots: {out}"]))
