"""Train a flow policy and its monitor from any LeRobot datasets.

Episodes marked as successes are used, or all of them if none is marked.

Examples:
  policyloop train dataset=runs/demos out=runs/model
  policyloop train dataset=runs/demos out=runs/model resume=true
  policyloop train dataset=[runs/demos,runs/rollouts] checkpoint=runs/model intervention_weight=2
  policyloop train dataset=~/lerobot/my_task units.joints=deg units.gripper=percent device=cuda
"""

from msgspec import Struct
from omegaconf import DictConfig

from robot.cli.config import build, settings, to_plain
from robot.cli.display import console, progress_bar
from robot.cli.episodes import choose_out, stored_config
from robot.evaluation.folder import claim


class _Keys(Struct):
    resume: bool


def main(config: DictConfig) -> None:
    out, keys = choose_out(config, "train"), settings(config, _Keys)
    if keys.resume and any(out.glob("*.json")) and not (out / "unfinished").exists():
        console.print(f"The training in {out} has already finished.")
        return
    trainer = build({key: value for key, value in to_plain(config).items() if key not in ("out", "resume")})
    with claim(out, stored_config(config, out), keys.resume), progress_bar() as progress:
        usage = trainer.run(out, progress)
    console.print(f"Try it: policyloop eval {usage}")
