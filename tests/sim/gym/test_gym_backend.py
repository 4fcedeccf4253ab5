import runpy

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from policyloop import ActionKind, Controller, compare, evaluate
from policyloop.policies.python import FunctionPolicy
from policyloop.robot.control.limits import Limiter
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.spec import names
from policyloop.robot.testing import BackendContract
from policyloop.sim.gym.backend import GymBackend
from tests.commands import policyloop, results
from tests.test_examples import EXAMPLES


class Slide(gymnasium.Env):
    """Moves 5 cm for an action of 1. Its jaw takes 1 for closed and -1 for open, and reads 0 to 8."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(
        joints=spaces.Box(-9, 9, (2,)),
        pixels=spaces.Dict(top=spaces.Box(0, 255, (3, 6, 8), np.uint8)),
        text=spaces.Text(9),
    )

    def __init__(self, render_mode=None, ending=(False, False, {}), **attributes):
        vars(self).update(attributes, render_mode=render_mode, ending=ending)
        self.joints, self.image = np.zeros(2), np.zeros((3, 6, 8), np.uint8)  # Refilled, never replaced.

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.joints[:] = self.np_random.uniform(-0.1, 0.1), 4
        return self.readings(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.joints[:] = self.joints[0] + 0.05 * action[0], 4 - 4 * action[1]
        return self.readings(), 0.0, *self.ending

    def readings(self):
        self.image[0] = round(500 * self.joints[0]) % 256
        return {"joints": self.joints, "pixels": {"top": self.image}, "text": "slide"}

    def render(self):
        return np.full((4, 5, 3), 7, np.uint8) if self.render_mode == "rgb_array" else None


gymnasium.register("Slide-v0", Slide, max_episode_steps=3)
CHANNELS = {
    "rail": {"unit": "m", "scale": 0.05, "measured": "joints_0"},
    "jaw": {"unit": "opening", "range": [1, -1], "measured": "joints_1", "measured_range": [0, 8]},
}


def slide(**keys):
    return GymBackend("Slide-v0", **{"action_kind": "joint_delta", "channels": CHANNELS, **keys})


class TestADescribedEnvironment(BackendContract):
    def make_backend(self):
        return slide(cameras=["top", "render"])


def test_units_limits_and_images_are_translated():
    backend = slide(cameras=["top", "render"])
    assert (backend.spec.rate_hz, backend.max_ticks) == (20, 3)
    assert [(each.low, each.high) for each in backend.spec.action] == [(-0.05, 0.05), (0, 1)]
    start = backend.observe().state[0]
    backend.act(np.array([0.02, 0.75]))
    seen = backend.observe()
    assert seen.state == pytest.approx([start + 0.02, 0.75])
    assert seen.images["top"][5, 7].tolist() == [round(500 * seen.state[0]) % 256, 0, 0]
    assert (seen.images["render"] == 7).all()


def test_a_stall_stops_the_motion_and_keeps_the_grip():
    backend = slide()
    safety = Limiter(backend.spec)
    safety.start(backend.observe().state)
    backend.act(safety.limit(np.array([9.0, 0.1])))
    moved = backend.observe().state
    backend.act(safety.limit(safety.held))
    assert backend.observe().state == pytest.approx([moved[0], 0.1])


def test_an_undescribed_environment_gets_its_own_numbers(caplog):
    backend, env = GymBackend("Pendulum-v1"), gymnasium.make("Pendulum-v1")
    assert "a stall sends zeros" in caplog.text
    assert (backend.spec.action[0].low, backend.spec.action[0].high, backend.max_ticks) == (-2, 2, 200)
    backend.reset(5)
    env.reset(seed=5)
    for torque in (1.5, -2.0, 0.25):
        backend.act(np.array([torque]))
        assert backend.observe().state.tolist() == env.step(np.float32([torque]))[0].tolist()


def test_unmeasured_targets_read_as_the_last_one_sent():
    backend = slide(options={"action_space": spaces.Box(1, 3, (2,))}, action_kind=None, channels={})
    assert backend.spec.action_kind is ActionKind.JOINT_POSITION
    assert names(backend.spec.state)[2:] == ["action_0", "action_1"]
    assert backend.observe().state[2:].tolist() == [2, 2]
    backend.act(np.array([1.5, 3.0]))
    assert backend.observe().state[2:].tolist() == [1.5, 3]


@pytest.mark.parametrize(
    ("keys", "mapping", "size"),
    [
        ({}, {}, 2),
        ({"append_targets": True}, {}, 4),
        ({}, {"state": ["joints_0", "action_1", "action_0"]}, 3),
    ],
)
def test_a_policy_gets_unmeasured_targets_only_if_it_asks(keys, mapping, size):
    backend, sizes = slide(action_kind="joint_position", channels={}, **keys), set()

    def predict(request):
        sizes.add(len(request.state))
        return np.zeros((4, 2))

    policy = FunctionPolicy(predict, "foreign", [0], "")
    with Controller(backend.spec, policy, clock="virtual", simulated=True, mapping=Mapping(**mapping)) as own:
        own.reset(0)
        own.step(backend.observe())
    assert sizes == {size}


class Rich(gymnasium.Env):
    metadata = {"render_modes": [], "render_fps": 10}  # noqa: RUF012
    action_space = spaces.Box(-1, 1, (1,))
    observation_space = spaces.Dict(
        depth=spaces.Box(0, np.inf, (6, 8, 1)),
        force=spaces.Box(-9, 9, (3,)),
        grey_depth=spaces.Box(0, 255, (6, 8), np.uint8),
        joints=spaces.Box(-9, 9, (4,)),
        tactile=spaces.Box(0, 1, (2, 2)),
        wrist_depth=spaces.Box(0, 9000, (1, 6, 8), np.uint16),
    )

    def __init__(self, seeded=True):
        self.seeded, self.own = seeded, np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal = (self.np_random if self.seeded else self.own).uniform()
        return self.readings(), {"goal": self.goal, "name": "rich", "resets": self.own.random()}

    def step(self, action):
        return self.readings(), 0.5, False, False, {"is_success": False, "goal": self.goal}

    def readings(self):
        seen = {key: np.full(each.shape, 2, each.dtype) for key, each in self.observation_space.items()}
        seen["depth"][0, 0], seen["joints"][:] = np.inf, (0, 1, 2, self.goal)
        return seen


gymnasium.register("Rich-v0", Rich, max_episode_steps=3)


def rich(**keys):
    return GymBackend("Rich-v0", action_kind="joint_delta", **keys)


def test_depth_and_tactile_arrays_are_neither_colour_nor_joints():
    backend = rich()
    assert not backend.spec.cameras and len(backend.spec.state) == 3 + 4
    assert [(each.name, each.kind, each.shape) for each in backend.spec.sensors] == [
        ("depth", "depth", (6, 8)),
        ("grey_depth", "relative_depth", (6, 8)),
        ("tactile", "tactile", (2, 2)),
        ("wrist_depth", "depth", (6, 8)),
    ]
    seen = backend.observe().sensors
    assert seen["depth"][0, :2].tolist() == [0, 2] and seen["wrist_depth"][0, 0] == pytest.approx(0.002)
    assert "force" in names(rich(state=["joints"]).spec.sensors)
    assert names(rich(cameras=["grey_depth"]).spec.cameras) == ["grey_depth"]


def test_sensors_can_be_named_and_scaled():
    backend = rich(state=["joints"], sensors={"force": {"unit": "N"}, "grey_depth": {"scale": 0.25}})
    assert [(each.kind, each.unit) for each in backend.spec.sensors] == [("force", "N"), ("depth", "m")]
    assert backend.observe().sensors["grey_depth"][0, 0] == 0.5


def test_what_the_state_leaves_out_is_privileged():
    seen = (backend := rich(state=["joints_1..2", "joints_0"])).observe()
    assert names(backend.spec.state) == ["joints_1", "joints_2", "joints_0"]
    assert seen.state.tolist() == [1, 2, 0]
    assert seen.privileged["joints"][3] == pytest.approx(seen.privileged["info.goal"])
    assert "info.name" not in seen.privileged


@pytest.mark.parametrize("ending", [(True, False), (False, True)])
def test_termination_is_told_from_truncation(ending):
    backend = slide(options={"ending": (*ending, {"is_success": False})})
    assert backend.observe().reward is None
    backend.act(np.zeros(2))
    seen = backend.observe()
    assert (seen.reward, seen.terminated, seen.truncated) == (0, *ending)
    backend.reset(1)
    assert not (backend.observe().terminated or backend.observe().truncated)


@pytest.mark.parametrize("seeded", [True, False])
def test_an_ignored_seed_is_told_and_voids_comparisons(seeded, caplog):
    still = FunctionPolicy(lambda _: np.zeros((4, 1)), "still", [0], "")
    runs = [evaluate(rich(options={"seeded": seeded}), still, episodes=1) for _ in range(2)]
    assert ("ignores its seed: resets" in caplog.text) is not seeded
    assert ("void" in compare(*runs).verdict) is not seeded


@pytest.mark.parametrize(
    ("ending", "keys", "outcomes"),
    [
        ((False, False, {"is_success": np.float32(1)}), {}, [True] * 3),
        ((False, False, {"success": True}), {"success_at_end": True}, [None, None, True]),
        ((False, False, {"is_success": False}), {}, [None] * 3),
        ((True, False, {"is_success": False}), {}, [False] * 3),
        ((False, True, {}), {"success": "terminated"}, [False] * 3),
        ((True, False, {}), {"success": "terminated"}, [True] * 3),
        ((False, False, {"won": 1}), {"success": "won"}, [True] * 3),
    ],
)
def test_outcomes(ending, keys, outcomes, caplog):
    backend = slide(options={"ending": ending}, **keys)
    for outcome in outcomes:
        backend.act(np.zeros(2))
        assert backend.observe().success is outcome
    assert not caplog.text


def test_an_ending_without_a_verdict_is_reported(caplog):
    slide(options={"ending": (True, False, {"won": 1})}).act(np.zeros(2))
    assert "Valid choices: won, terminated" in caplog.text


def test_an_environment_that_raises_is_a_fault():
    with pytest.raises(BackendFault, match="'Slide-v0' failed with ZeroDivisionError"):
        slide(options={"step": lambda action: 1 / 0}).act(np.zeros(2))


def test_a_file_can_register_the_environment(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Mine-v0', 'gymnasium.envs.classic_control:PendulumEnv', max_episode_steps=7)"
    )
    assert GymBackend(f"{tmp_path}/mine.py:Mine-v0").max_ticks == 7


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"id": "Pendulun-v1"}, "Did you mean: `Pendulum`"),
        ({"id": "absent_package:Thing-v0"}, "needs the module absent_package"),
        ({"id": "absent.py:Thing-v0"}, "absent.py"),
        ({"id": "CartPole-v1"}, "must be continuous"),
        ({"id": "Pendulum-v1", "options": {"mass": 2}}, "mass"),
        ({"options": {"metadata": {"render_modes": []}}}, "as `rate_hz`"),
        ({"rate_hz": 0}, "positive"),
        ({"cameras": ["side"]}, "Valid choices: top, render"),
        ({"cameras": "top"}, "must be a list"),
        ({"cameras": ["render"], "options": {"render_mode": None}}, "draws no image"),
        ({"state": ["joint"]}, "Did you mean 'joints'"),
        ({"state": ["joints_1..2"]}, "are 0..1"),
        ({"sensors": ["joint"]}, "Did you mean 'joints'"),
        ({"sensors": {"joints": {"kind": "depth"}}}, "one plane of pixels"),
        ({"sensors": {"joints": {"units": "N"}}}, "kind, unit, scale"),
        ({"action_kind": "torque"}, "joint_velocity"),
        ({"action_kind": "joint_delta", "options": {"action_space": spaces.Box(1, 3, (2,))}}, "out of range"),
        ({"channels": {"rail": {}}}, "each of the 2 numbers"),
        ({"channels": {"a": {"units": "m"}, "b": {}}}, "unknown field `units`"),
        ({"channels": {"a": {"unit": "deg"}, "b": {}}}, "rad, m, opening"),
        ({"channels": {"a": {"scale": 0}, "b": {}}}, "not zero"),
        ({"channels": {"a": {"measured": "joints"}, "b": {}}}, "joints_0, joints_1"),
    ],
)
def test_bad_input_is_explained(keys, message):
    with pytest.raises(ConfigError, match=message):
        GymBackend(**{"id": "Slide-v0", **keys})


@pytest.mark.slow
def test_the_example_policy_climbs_the_mountain(tmp_path):
    usage = runpy.run_path(EXAMPLES / "gym_policy.py")["__doc__"]
    arguments = usage.split("policyloop ")[1].split()
    policyloop(*arguments, f"out={tmp_path}", cwd=EXAMPLES.parent)
    assert results(tmp_path)["summary"]["successes"] == 2


def test_a_text_in_the_observation_is_the_instruction():
    class Narrated(Slide):
        observation_space = spaces.Dict({**Slide.observation_space.spaces, "instruction": spaces.Text(9)})

        def readings(self):
            return super().readings() | {"instruction": "close" if self.joints[1] == 4 else "open"}

    gymnasium.register("Narrated-v0", entry_point=Narrated, max_episode_steps=5)
    with GymBackend("Narrated-v0", action_kind="joint_delta") as backend:
        assert backend.observe().instruction == "close"
        backend.act(np.array([0.0, 1.0]))
        assert backend.observe().instruction == "open"
