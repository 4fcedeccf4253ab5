import numpy as np
import pytest

from robot import ConfigError
from sim import so101
from sim.kinematics import MujocoKinematics


def test_the_model_agrees_with_the_closed_form():
    kinematics = MujocoKinematics()
    assert kinematics.joints == ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll")
    for angles in np.random.default_rng(0).uniform(-1.5, 1.5, (20, 5)):
        pose, closed = (
            kinematics.forward(dict(zip(kinematics.joints, angles, strict=True))),
            so101.forward(angles),
        )
        # The site is on the fixed jaw, 8 mm from the roll axis.
        assert np.linalg.norm(pose.position - closed[:3]) == pytest.approx(0.008, abs=0.001)
        assert pose.orientation[2, 0] == pytest.approx(-np.cos(closed.tilt), abs=1e-3)


def test_a_wrong_site_or_file_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="gripperframe"):
        MujocoKinematics(site="tool")
    with pytest.raises(ConfigError, match="cannot load"):
        MujocoKinematics(tmp_path / "none.xml")
