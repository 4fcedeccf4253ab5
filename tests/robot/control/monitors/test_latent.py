"""The shipped monitor, on robots that it was not fitted for."""

import pytest
from msgspec.structs import replace

from policyloop import Camera, ConfigError
from policyloop.robot.config.compose import build, compose
from tests.arms import SO101

FITTED = replace(SO101, cameras=(Camera("front", 96, 96), Camera("wrist", 96, 96)))
LARGER = replace(SO101, cameras=(Camera("front", 480, 640), Camera("wrist", 480, 640)))


def monitor(*keys):
    return build(compose("run", ["monitor=latent", *keys]).monitor)


@pytest.mark.parametrize(
    ("robot", "cause"),
    [
        (LARGER, r"fitted for the cameras front \(96 x 96\).* has front \(640 x 480\)"),
        (replace(FITTED, cameras=FITTED.cameras[:1]), "wrist"),
        (replace(FITTED, rate_hz=15), "30 Hz.*15"),
    ],
)
def test_other_cameras_or_another_rate_are_refused_with_the_command_that_refits(robot, cause):
    with pytest.raises(ConfigError, match=f"{cause}.*policyloop train fit=monitor dataset=RUN"):
        monitor().attach(robot)


def test_resizing_excuses_another_resolution_and_nothing_else():
    monitor().attach(FITTED)
    monitor("monitor.resize=true").attach(LARGER)
    with pytest.raises(ConfigError, match="30 Hz"):
        monitor("monitor.resize=true").attach(replace(LARGER, rate_hz=15))
