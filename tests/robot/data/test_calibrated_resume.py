import pytest

from policyloop import Channel, ConfigError, RobotSpec
from policyloop.robot.data.writer import claim


def calibrated(sweep):
    joints = (Channel("elbow", sweep=sweep),)
    return RobotSpec(name="arm", rate_hz=30, state=joints, action=joints, cameras=())


def test_a_calibrated_arm_can_resume_until_its_calibration_changes(tmp_path):
    for resume in (False, True):
        with claim(tmp_path, calibrated((-1.0, 1.0)), resume=resume):
            pass
    with (
        pytest.raises(ConfigError, match=r"elbow\.sweep was"),
        claim(tmp_path, calibrated((-1.0, 2.0)), resume=True),
    ):
        pass
