import numpy as np
import pytest

from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import Sensor, names
from policyloop.robot.testing import BackendContract
from policyloop.sim.backend import SimBackend
from policyloop.sim.rendering import Renderer
from policyloop.sim.tasks import Task

SCENE = """<mujoco>
  <worldbody>
    <geom type="box" size="0.5 0.5 0.1" pos="0 0 -0.1"/>
    <site name="marker" pos="0 0 0.8" size="0.1"/>
    <camera name="top" pos="0 0 2"/>
    <camera name="left/range" pos="0 0.4 1" output="depth"/>
    <camera name="flat" pos="0 0 3" projection="orthographic" fovy="2" output="rgb depth"/>
    <body pos="0 0 0.3">
      <joint name="lift" type="slide" range="-0.3 0.3"/>
      <geom type="box" size="0.1 0.1 0.1" mass="2"/>
      <site name="skin" type="box" size="0.11 0.11 0.11"/>
    </body>
  </worldbody>
  <actuator><position joint="lift" kp="20000" kv="400"/></actuator>
  <option integrator="implicitfast"/>
  <sensor>
    <force name="left/load" site="skin"/><touch name="pad" site="skin"/><jointvel joint="lift"/>
  </sensor>
</mujoco>"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "scene.xml").write_text(SCENE)
    return lambda **keys: SimBackend(model=tmp_path / "scene.xml", image_size=(30, 40), **keys)


def move(backend, height):
    for _ in range(15):
        backend.act(np.array([height]))
    return backend.observe()


class TestSensingScene(BackendContract):
    @pytest.fixture(autouse=True)
    def _scene(self, load):
        self._load = load

    def make_backend(self):
        return self._load()


def test_sensors_and_depth_cameras_keep_their_names(load):
    with load(depth=["top"]) as backend:
        assert names(backend.spec.cameras) == ["top", "flat"]
        assert backend.spec.sensors == (
            Sensor("left/load", "force", (3,), unit="N"),
            Sensor("pad", "touch", (1,), unit="N"),
            Sensor("jointvel_2", "jointvel", (1,), unit="m/s"),
            *(Sensor(name, "depth", (30, 40), unit="m") for name in ("left/range", "flat", "top")),
        )
    assert names(load(cameras=[], sensors=["pad"]).spec.sensors) == ["pad"]


def test_readings_are_those_of_their_own_moment_however_late_they_are_read(load):
    with load(depth=["top"]) as backend:
        raised, pressed = move(backend, 0.2), move(backend, -0.21)
        assert raised.sensors["left/load"] == pytest.approx([0, 0, 2 * 9.81], abs=0.01)
        assert raised.sensors["pad"] == 0
        assert pressed.sensors["pad"] == pytest.approx(2 * 9.81 + 20000 * (0.21 + pressed.state[0]), rel=0.01)
        for seen in (raised, pressed):
            top = 0.4 + seen.state[0]
            assert seen.sensors["top"][15, 20] == pytest.approx(2 - top, abs=1e-4)
            assert seen.sensors["flat"][15, 20] == pytest.approx(3 - top, abs=1e-4)


def test_depth_is_along_the_axis_upright_and_zero_where_nothing_is(load):
    with load() as backend:
        depth = backend.observe().sensors["left/range"]
        assert depth.dtype == np.float32
        assert not depth[:10].any(), "the table ends 10 cm above the picture's middle"
        assert depth[15, 5:35] == pytest.approx(1, abs=1e-4)
        backend.world.covered_cameras.add("left/range")
        assert not backend.observe().sensors["left/range"].any()


def test_depth_is_drawn_only_when_read_and_once(load, monkeypatch):
    drawn = []
    monkeypatch.setattr(Renderer, "draw_depth", lambda self, state, camera: drawn.append(camera))
    with load() as backend:
        sensors = backend.observe().sensors
        assert "flat" in sensors and sensors["pad"] is not None and not drawn
        assert sensors["flat"] is sensors["flat"]
        assert drawn == ["flat"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"depth": ["tpo"]}, "top"), ({"depth": True}, "list of names"), ({"sensors": ["pat"]}, "pad")],
)
def test_a_bad_key_is_explained(load, keys, message):
    with pytest.raises(ConfigError, match=message):
        load(**keys)


class Decided(Task):
    def outcome(self, world):
        return True


class Rewarded(Decided):
    def reward(self, world):
        return world.joints[0] if world.joints[0] > -0.1 else np.nan


def test_only_a_task_that_has_rewards_gives_them(load):
    seen = load(task=Decided(), cameras=[], sensors=[]).observe()
    assert (seen.success, seen.reward, seen.terminated) == (True, None, False)
    backend = load(task=Rewarded(), cameras=[], sensors=[])
    assert move(backend, 0.2).reward == pytest.approx(0.2, abs=0.01)
    with pytest.raises(BackendFault, match=r"Rewarded\.reward must be a finite number"):
        move(backend, -0.2)
