"""Find out how often a policy should replan, in simulation.

`horizon` maps success over the rows played between plans. Given a policy, it uses that one. Otherwise it
trains one for each context length, from a memoryless expert and from one with hidden pauses.

`errors` moves one action by a few millimetres, and measures whether that error grows or dies away, both when
the later actions are replayed (open loop) and when the policy replans (closed loop).

Examples:
  policyloop study horizon policy.path=runs/model episodes=50
  policyloop study horizon 'training.contexts=[1,12]' 'horizons=[1,4,12,32]' out=runs/horizon
  policyloop study errors task=push episodes=5
"""

from importlib import import_module

from omegaconf import DictConfig

from policyloop.robot.config.compose import compose
from policyloop.robot.errors import ConfigError, unknown_name

_OWN_KEYS = {
    "horizon": ("horizons", "retrain", "training"),
    "errors": ("error_mm", "directions", "windows", "every", "kinematics"),
}


def main(config: DictConfig) -> None:
    if len(config.words) != 1:
        raise ConfigError("Name one study: `policyloop study horizon` or `policyloop study errors`.")
    study, defaults = config.words[0], compose("study", [])
    if study not in _OWN_KEYS:
        raise unknown_name("study", study, _OWN_KEYS)
    for other, keys in _OWN_KEYS.items():
        if other != study and (stray := [key for key in keys if config[key] != defaults[key]]):
            raise ConfigError(
                f"'{stray[0]}' belongs to `study {other}`, and `study {study}` has no use for it."
            )
    if config.policy is None or config.teleop is not None:
        raise ConfigError("A study measures a policy alone. Leave out policy=none and teleop=.")
    import_module(f"policyloop.robot.cli.studies.{study}").main(config)
