"""Says which trained monitor a configuration loads, since the default depends on the policy."""

import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from policyloop.robot import checkpoints
from policyloop.robot.config.compose import to_plain
from policyloop.robot.config.userfile import target_of

log = logging.getLogger(__name__)
_LATENT = "policyloop.policies.shipped.latent_monitor"
_FLOW = "policyloop.policies.flow.policy.FlowPolicy"


def announce_monitor(config: DictConfig) -> None:
    """It is a warning where the shipped monitor was taken by default for another policy than its own."""
    plain = to_plain(config)
    key, node = "monitor", plain["monitor"]
    if isinstance(node, dict) and target_of(node) != _LATENT:
        key, node = "monitor.latent", node.get("latent")
    if target_of(node) != _LATENT:
        return
    policy: dict[str, Any] = plain["policy"] or {}
    if (path := node.get("path")) is not None:
        released = checkpoints.released_folder(path, "monitor")
        whose = "the policy's own" if path == policy.get("path") else f"the one that {key}.path names"
        log.info(f"The monitor is {whose}{f', {path}' if released else ''}, from {released or Path(path)}.")
        return
    task = node["task"]
    line = f"The monitor is the one shipped for {task}, from {checkpoints.SHIPPED / task}."
    if (target_of(policy), policy.get("path"), policy.get("task")) == (_FLOW, None, task):
        log.info(line)
    else:
        log.warning(
            f"{line} It was fitted to the shipped policy, and may raise false alarms with another. "
            f"Fit your own with `policyloop train fit=monitor`, and set {key}.path."
        )
