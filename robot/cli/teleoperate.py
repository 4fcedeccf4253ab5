"""Let the follower mirror a leader arm or the keyboard, until you press q. Nothing is recorded.

The arm is under the same safety stage as in any run.

Examples:
  policyloop teleoperate --config arm.yaml
  policyloop teleoperate --config arm.yaml teleop=keyboard watch=rerun
"""

from itertools import count

from omegaconf import DictConfig

from policyloop.robot.cli.terminal import Terminal
from policyloop.robot.config.compose import is_typed, settings
from policyloop.robot.config.wiring import make_loop, open_devices
from policyloop.robot.control.loop import Episode
from policyloop.robot.errors import ConfigError, StopReason
from policyloop.robot.evaluation.runs import RunKeys


def main(config: DictConfig) -> None:
    if config.teleop is None:
        raise ConfigError(
            "Name what leads, such as teleop=keyboard, or add a leader with `policyloop setup`."
        )
    if is_typed(config, "record") and config.record:
        raise ConfigError("teleoperate records nothing. Use `policyloop collect` with the same keys.")
    keys, terminal, is_timed = settings(config, RunKeys), Terminal(), is_typed(config, "max_ticks")
    config.policy = config.monitor = config.corrector = None
    with open_devices(config) as devices, make_loop(config, devices) as loop:
        loop.max_ticks = loop.max_ticks if is_timed else None  # A file's limit is meant for episodes.
        terminal.require_operator(loop, scored=False)
        with terminal.attend(loop, keys.confirm), loop.robot, terminal.defer_interrupts() as should_stop:
            for seed in count(keys.seed):  # A simulator or a twin starts again once its task is done.
                ended = Episode(loop, seed, should_stop=should_stop).run().stop_reason
                if ended is StopReason.INTERRUPTED or is_timed:
                    break
