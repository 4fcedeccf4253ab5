import numpy as np
import pytest

from policyloop import ActionKind, Camera, Channel, ConfigError, Observation, PolicySpec
from policyloop.robot.control.binding import Binding
from tests.fakes import SPEC

FOREIGN = (Channel("grip", "percent"), Channel("b", "deg"), Channel("a"))


def bound(**changes):
    return Binding(SPEC, PolicySpec.for_robot(SPEC, name="model", chunk_rows=4, **changes))


def test_names_decide_the_order_and_units_are_converted():
    binding = bound(state=FOREIGN[:2], action=FOREIGN, cameras=(Camera("eye", 4, 2),))
    frame = binding.frame(
        0, Observation(np.array([1, np.pi, 0.25]), {"eye": np.zeros((8, 8, 3), np.uint8)}, 0)
    )
    np.testing.assert_allclose(frame.state, [25, 180])
    assert frame.images["eye"].shape == (4, 2, 3)
    np.testing.assert_allclose(binding.to_robot(np.array([[50, 90, 2]]), np.zeros(3)), [[2, np.pi / 2, 0.5]])


def test_relative_rows_are_anchored_once_and_can_be_rebased():
    binding = bound(state=FOREIGN, action=FOREIGN, relative=("b",))
    rows = binding.to_robot(np.array([[50.0, 90, 2]]), anchor=np.array([9, 1, 9]))
    np.testing.assert_allclose(rows, [[2, 1 + np.pi / 2, 0.5]])
    np.testing.assert_allclose(binding.to_model(rows, anchor=rows[0]), [[50, 0, 2]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cameras": (Camera("top", 8, 8),)}, r"cameras \[top\], but the robot has \[eye\]"),
        ({"state": (Channel("elbow"),)}, r"joints \[elbow\], but the robot has \[a, b, grip\]"),
        ({"action": SPEC.action[:2]}, r"drives \[a, b\], but the robot takes \[a, b, grip\]"),
        ({"state": (Channel("a", "mm"),)}, "'mm' against 'rad'"),
        ({"rate_hz": 50}, "50 Hz, but the robot runs at 30 Hz"),
        ({"action_kind": ActionKind.JOINT_DELTA}, "joint_delta, but the robot takes joint_position"),
    ],
)
def test_a_mismatch_shows_both_sides(changes, message):
    with pytest.raises(ConfigError, match=message):
        bound(**changes)
