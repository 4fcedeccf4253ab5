"""DeepMind's Go1 walking policy, from a MuJoCo Playground checkout, as a backend and a policy.

    policyloop eval --config benchmarks/go1.yaml backend.playground=CHECKOUT latency_ms=40

The model and the weights are Playground's (arXiv 2502.08844). The task and the chunking are ours: walk 2 m
in 4 s and stay upright, with noise on the joints' targets.
"""

import hashlib
import time
from pathlib import Path

import mujoco
import numpy as np

from policyloop import Backend, Channel, ConfigError, Observation, Policy, PolicySpec, Request, RobotSpec
from policyloop.robot.control.onnx_graph import OnnxGraph

RATE_HZ, PHYSICS_STEPS = 50, 5
GOAL_M, MAX_TICKS, NOISE_RAD = 2.0, 200, 0.1
COMMAND = (1.0, 0.0, 0.0)
"""Forward and sideways in m/s, and the turn in rad/s."""
ACTION_SCALE = 0.5
LEAST_UPRIGHT = 0.5
"""The cosine of the tilt at which it has fallen."""
STATE = mujoco.mjtState.mjSTATE_INTEGRATION


def find(playground: Path | str, name: str) -> Path:
    """`playground` is a checkout, or a folder with only the Go1's files."""
    found = sorted(Path(playground).expanduser().rglob(name), key=lambda path: "go1" not in path.parts)
    if not found:
        raise ConfigError(f"There is no {name} under {playground}. Name a checkout of mujoco_playground.")
    return found[0]


def load_model(playground: Path | str) -> mujoco.MjModel:
    """Without its meshes, which are only for show and would need Menagerie."""
    spec = mujoco.MjSpec.from_file(str(find(playground, "scene_mjx_feetonly_flat_terrain.xml")))
    for part in [*(geom for geom in spec.geoms if geom.meshname), *spec.meshes]:
        spec.delete(part)
    return spec.compile()


def robot_spec(model: mujoco.MjModel) -> RobotSpec:
    joints = tuple(
        Channel(model.actuator(index).name, "rad", low, high)
        for index, (low, high) in enumerate(model.actuator_ctrlrange.tolist())
    )
    return RobotSpec(name="go1", rate_hz=RATE_HZ, state=joints, action=joints)


class Go1(Backend):
    simulated, max_ticks, instruction = True, MAX_TICKS, "Walk forward."

    def __init__(self, playground: Path | str) -> None:
        self._model = load_model(playground)
        self._data, self.spec = mujoco.MjData(self._model), robot_spec(self._model)
        self.reset(0)

    def reset(self, seed: int) -> None:
        mujoco.mj_resetDataKeyframe(self._model, self._data, 0)
        mujoco.mj_forward(self._model, self._data)
        self._rng, self._target = np.random.default_rng(seed), self._data.ctrl.copy()

    def observe(self) -> Observation:
        data, physics = self._data, np.empty(mujoco.mj_stateSize(self._model, STATE))
        mujoco.mj_getState(self._model, data, physics, STATE)
        has_fallen = data.sensor("upvector").data[2] < LEAST_UPRIGHT
        return Observation(
            data.qpos[7:].copy(),
            {},
            time.monotonic_ns(),
            success=False if has_fallen else bool(data.qpos[0] >= GOAL_M) or None,
            privileged={"physics": physics, "target": self._target},
        )

    def act(self, action: np.ndarray) -> None:
        self._target = np.array(action)
        self._data.ctrl = action + self._rng.normal(0, NOISE_RAD, len(action))
        mujoco.mj_step(self._model, self._data, PHYSICS_STEPS)


class Go1Policy(Policy):
    """The network gives one action a call, so a chunk is rolled out in a noiseless copy of the simulator."""

    def __init__(self, playground: Path | str, rows: int = 16) -> None:
        self._model, weights = load_model(playground), find(playground, "go1_policy.onnx")
        self._data, self._network = mujoco.MjData(self._model), OnnxGraph(weights)
        self._stance = self._model.key(0).qpos[7:]
        self.spec = PolicySpec.for_robot(
            robot_spec(self._model),
            name="go1_policy",
            chunk_rows=rows,
            privileged=True,
            fingerprint=hashlib.sha256(weights.read_bytes()).hexdigest()[:12],
        )

    def plan(self, request: Request) -> np.ndarray:
        model, data, stance = self._model, self._data, self._stance
        mujoco.mj_setState(model, data, request.privileged["physics"], STATE)
        mujoco.mj_forward(model, data)
        speed, gyro, imu = data.sensor("local_linvel").data, data.sensor("gyro").data, data.site("imu").xmat
        targets = [request.privileged["target"]]
        for _ in range(self.spec.chunk_rows):
            last = (targets[-1] - stance) / ACTION_SCALE
            seen = [speed, gyro, -imu[6:], data.qpos[7:] - stance, data.qvel[6:], last, COMMAND]
            output = self._network(np.concatenate(seen, dtype=np.float32)[None])[0][0]
            data.ctrl = stance + ACTION_SCALE * output
            targets.append(data.ctrl.copy())
            mujoco.mj_step(model, data, PHYSICS_STEPS)
        return np.array(targets[1:])
