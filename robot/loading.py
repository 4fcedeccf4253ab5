"""Loading a policy, a monitor or a corrector by a shipped name or from a folder."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from policyloop.robot import checkpoints
from policyloop.robot.config.targets import instantiate
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.monitors.latent import LatentMonitor
from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import Policy

_FUNCTION = re.compile(r".+\.py:[\w.]+|[\w.]+:[A-Za-z_][\w.]*")


def load_policy(source: str | Path, **options: Any) -> Policy:
    """Load a policy into this process. `source` is one of:

    - the name of a shipped one: "pick_place", "push" or "conveyor";
    - that of an earlier release, such as "pick_place@0.1.0";
    - a folder that `policyloop train` wrote;
    - a LeRobot checkpoint's folder, or its Hub id as "hf://OWNER/NAME";
    - "my_file.py:name", for a function from a `Request` to a chunk, or for a class.

    `options` go to the policy, such as `device="cuda"`, or to your function or class.
    """
    policy: Policy = instantiate(policy_node(source, options), "", {})
    return policy


def load_monitor(source: str | Path, **options: Any) -> LatentMonitor:
    """Load a shipped monitor, such as "pick_place", or the one in a folder that `policyloop train` wrote.

    "pick_place@0.1.0" is that of an earlier release.
    `options` are those of `LatentMonitor`, such as `false_alarm_rate`.
    """
    return LatentMonitor(_folder(source, "monitor"), **options)


def load_corrector(source: str | Path) -> ResidualCorrector:
    """Load a shipped corrector, such as "conveyor", or the one in a folder that `policyloop train` wrote.

    It works only with the policy that it was trained for.
    """
    return ResidualCorrector(_folder(source, "corrector"))


def policy_node(source: str | Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """The configuration's node that builds `source`, as `load_policy` reads it."""
    text = str(source)
    if isinstance(source, str) and _FUNCTION.fullmatch(source):
        return {
            "_target_": "policyloop.policies.python.python_policy",
            "target": text,
            "found": {"_target_": text, "_partial_": True},
            "options": dict(options),
        }
    if text.startswith("hf://") or _is_lerobot(Path(text).expanduser()):
        return {
            "_target_": "policyloop.policies.lerobot_adapter.policy.LeRobotPolicy",
            "path": text,
            **options,
        }
    path = str(_folder(source, "policy"))
    return {"_target_": "policyloop.policies.flow.policy.FlowPolicy", "path": path, **options}


def is_address(text: str) -> bool:
    """Whether it names a server, as "tcp://gpu-box:5555" and "localhost:5555" do."""
    return bool(re.fullmatch(r"(?!hf://)\w+://.*|[^/\\]*:\d+", text))


def _is_lerobot(folder: Path) -> bool:
    patterns = ("config.json", "pretrained_model", "*/pretrained_model", "checkpoints/*/pretrained_model")
    return not (folder / "policy.json").exists() and any(any(folder.glob(each)) for each in patterns)


def _folder(source: str | Path, kind: str) -> Path:
    if not isinstance(source, str | Path):
        raise ConfigError(f"A {kind} is loaded by a name or a folder, not by {source!r}.")
    if (released := checkpoints.released_folder(source, kind)) is not None:
        return released
    shipped = checkpoints.SHIPPED
    names = sorted(card.parent.name for card in shipped.glob(f"*/{kind}.json"))
    folder = Path(source).expanduser()
    folder = folder.parent if folder.is_file() else folder
    is_trained = (folder / f"{kind}.json").is_file()
    if source in names and is_trained:
        raise ConfigError(
            f"'{source}' is both a shipped {kind} and a folder here. Write './{source}' for the folder, "
            f"or '{shipped / source}' for the shipped one."
        )
    if source in names or is_trained:
        return folder.resolve() if is_trained else shipped / source
    raise ConfigError(
        f"'{source}' is neither a shipped {kind} nor a folder with a {kind}.json, as `policyloop train` "
        f"writes. The shipped ones are: {', '.join(names)}."
    )
