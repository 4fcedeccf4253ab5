"""Forward and inverse kinematics of any arm that MuJoCo can load."""

import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import mink
import mujoco
import numpy as np

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.kinematics import Arm, ToolPose, matching_arms
from policyloop.robot.spec import Array, RobotSpec, names
from policyloop.sim.grippers import fingertips, is_below, shared_prefix
from policyloop.sim.lab_models import LAB_MODELS, lab_model

log = logging.getLogger(__name__)

_MODELS = {name: Path(__file__).parent / "models" / f"{name}.xml" for name in ("so101", "koch")}
_BUILT_IN = (*_MODELS, *LAB_MODELS)
_DEFAULT_SITE = "gripperframe"
_USUAL_SITES = (
    _DEFAULT_SITE,
    "pinch",
    "pinch_site",
    "tcp",
    "grasp_site",
    "grip_site",
    "gripper",
    "ee_site",
    "ee",
)
"""What models call the point between the fingers."""
_FLANGES = ("attachment_site", "tool0", "flange", "tip")

_MOST_STEPS = 30
_LONGEST_STEP = 0.4
"""Radians. Short steps keep the search on the seed's side of a singularity."""
_SETTLED = 1e-5
_COST_PER_METRE = 100.0  # The solver's tolerances are absolute, and suit centimetres.
_LEAST_DAMPING = 1e-3


class MujocoKinematics:
    """`model` is an MJCF file, by default the SO-101's, and `site` marks the end effector in it.

    `prefix` is left off the joints' names. With `driven`, only those joints count, and the rest stay as the
    file has them: poses of an arm on a mobile base are then relative to the base.
    """

    def __init__(
        self,
        model: Path | mujoco.MjModel = _MODELS["so101"],
        site: str = _DEFAULT_SITE,
        prefix: str = "",
        driven: Collection[str] | None = None,
    ) -> None:
        self.model = model if isinstance(model, mujoco.MjModel) else _load(model)[1]
        sites = [self.model.site(index).name for index in range(self.model.nsite)]
        if site not in sites:
            raise unknown_name("site", site, sites)
        self.data = mujoco.MjData(self.model)
        self._end_effector = self.data.site(site)
        chain = _joints_up_to(self.model, int(self.model.site(site).bodyid[0]))
        self._names = [name for name in chain if driven is None or name in driven]
        if not self._names or not all(self._names):
            raise ConfigError(f"The site '{site}' must be moved by joints that all have names.")
        self.joints = tuple(name.removeprefix(prefix) for name in self._names)
        self._addresses = [int(self.model.joint(name).qposadr[0]) for name in self._names]
        self._solver = _InverseSolver(self.model, site, self._names, freeze_others=self._names != list(chain))

    def forward(self, joints: Mapping[str, float]) -> ToolPose:
        self.data.qpos[self._addresses] = [joints[name] for name in self.joints]
        mujoco.mj_kinematics(self.model, self.data)
        return ToolPose(self._end_effector.xpos.copy(), self._end_effector.xmat.reshape(3, 3).copy())

    def skeleton(self, joints: Mapping[str, float]) -> Array:
        tip = self.forward(joints).position
        anchors = [self.data.joint(name).xanchor for name in self._names]
        return np.array([anchors[0] * [1, 1, 0], *anchors, tip])

    def inverse(self, goal: ToolPose, seed: Array, low: Array, high: Array, weight: float) -> Array:
        return self._solver.solve(goal, seed, low, high, weight)


class MujocoModels:
    """`model` is a built-in model's name, an MJCF file, or one of these for each arm by its prefix.

    None chooses by the robot's name. Joint names would not do: different arms share them.
    Where the robot is a simulated one and no SO-101, None stands for `scene`, the simulator's own file.
    `site` may also name a body. If the model has no `gripperframe`, the end effector is looked for.
    """

    def __init__(
        self,
        model: str | Mapping[str, str] | None = None,
        site: str = _DEFAULT_SITE,
        scene: str | Path | None = None,
    ) -> None:
        self._model, self._site, self._scene = model, site, scene

    def arms(self, robot: RobotSpec, key: str) -> list[Arm]:
        if self._model is None:
            return self._by_name(robot, key)
        if not isinstance(self._model, Mapping):
            return self._matching(self._model, robot, key)
        chosen = []
        for name, model in self._model.items():
            arms = {arm.prefix.rstrip("_./"): arm for arm in self._matching(model, robot, key)}
            if name not in arms:
                raise unknown_name(f"arm in {key}.model", name, arms)
            chosen.append(arms[name])
        if not chosen:
            raise ConfigError(f"{key}.model names no arm. Write it as {{left: so101, right: koch}}.")
        return chosen

    def _by_name(self, robot: RobotSpec, key: str) -> list[Arm]:
        """Combined arms are named in their order, such as "so101+koch"."""
        if robot.name == "sim" and self._scene and not _has_an_so101(robot):
            return self._matching(str(self._scene), robot, key)
        models = ["so101"] if robot.name == "sim" else robot.name.split("+")
        if set(models) <= set(_BUILT_IN):
            candidates = [self._matching(model, robot, key) for model in models]
            # Models with the same joint names fit the same arms, and share those out in order.
            fits = [[arm.prefix for arm in arms] for arms in candidates]
            if all(fits.count(fit) == len(fit) for fit in fits):
                return [arms[fits[:at].count(fits[at])] for at, arms in enumerate(candidates)]
        raise ConfigError(
            f"No built-in model is known to fit '{robot.name}'. Set {key}.model to the arm's MJCF file "
            f"and {key}.site to its end effector. The built-in ones are {', '.join(_BUILT_IN)}."
        )

    def _matching(self, model: str, robot: RobotSpec, key: str) -> list[Arm]:
        path = _MODELS.get(str(model)) or Path(str(model)).expanduser()
        if str(model) in LAB_MODELS:
            compiled = (source := lab_model(model, _DEFAULT_SITE)).compile()
        elif path.is_file():
            source, compiled = _load(path)
        else:
            raise ConfigError(f"{key}.model must be {', '.join(_BUILT_IN)} or an MJCF file, not '{model}'.")
        moving = [channel for channel in robot.action if not channel.is_gripper]
        # A base's channels name their own kind, whatever the action space makes of the arm's.
        on_arm = [c for c in moving if c.action_kind is None or not c.action_kind.is_incremental]
        channels = names(on_arm or moving)
        joints = [compiled.joint(index).name for index in range(compiled.njnt)]
        driven = [joint for joint in joints if joint in channels]
        is_whole = len(driven) == len(
            channels
        )  # Otherwise it is one arm, which the robot has under prefixes.
        if not is_whole:
            driven = [joint for joint in joints if joint and any(name.endswith(joint) for name in channels)]
        if not driven:
            raise ConfigError(
                f"{key}.model has the joints {joints}, but '{robot.name}' has {names(robot.action)}. "
                "Give it a model of this arm."
            )
        sites = _end_effectors(source, compiled, driven, self._site, key)
        if any(mujoco.mj_name2id(compiled, mujoco.mjtObj.mjOBJ_SITE, site) < 0 for site in sites):
            compiled = source.compile()
        # A physical arm's model must match it joint for joint. In a scene, the others are a mobile base's.
        only = driven if is_whole and robot.name == "sim" and str(model) not in _MODELS else None
        if len(sites) == 1:
            return matching_arms(MujocoKinematics(compiled, sites[0], driven=only), robot, key)
        chains = [MujocoKinematics(compiled, site, driven=only).joints for site in sites]
        prefixes = [shared_prefix(chain) for chain in chains]
        if (
            not is_whole
            or len(set(prefixes)) < len(sites)
            or sum(map(len, chains)) > len(set().union(*chains))
        ):
            raise ConfigError(
                f"{path} has {len(sites)} arms, which need joints of their own under a prefix each, such as "
                f"left/ and right/. Or set {key}.model to the file of one arm."
            )
        return [
            Arm(MujocoKinematics(compiled, site, prefix, only), robot, prefix)
            for site, prefix in zip(sites, prefixes, strict=True)
        ]


def _load(path: Path) -> tuple[mujoco.MjSpec, mujoco.MjModel]:
    try:
        source = mujoco.MjSpec.from_file(str(path))
        return source, source.compile()
    except ValueError as error:
        raise ConfigError(f"MuJoCo cannot load the model {path}: {error}") from error


def _has_an_so101(robot: RobotSpec) -> bool:
    joints = MujocoKinematics().joints
    return all(any(name.endswith(joint) for name in names(robot.action)) for joint in joints)


def _joints_up_to(model: mujoco.MjModel, body: int) -> tuple[str, ...]:
    carrying = [joint for joint in range(model.njnt) if is_below(model, body, model.jnt_bodyid[joint])]
    return tuple(model.joint(joint).name for joint in carrying)


def _end_effectors(
    source: mujoco.MjSpec, model: mujoco.MjModel, driven: Sequence[str], wanted: str, key: str
) -> list[str]:
    """A site for each arm. Where the end effector has none, one is added to `source`."""
    sites = [model.site(index).name for index in range(model.nsite)]
    if found := _called(wanted, sites):
        return found
    if wanted != _DEFAULT_SITE:
        bodies = [model.body(index).name for index in range(1, model.nbody)]
        if not (found := _called(wanted, bodies)):
            raise unknown_name(f"site or body in {key}.site", wanted, filter(None, sites + bodies))
        return [_add_site(source, model.body(name).id, np.zeros(3)) for name in found]
    moved = {int(model.joint(name).bodyid[0]) for name in driven}
    wrists = [body for body in sorted(moved) if not any(is_below(model, b, body) for b in moved - {body})]
    return [_find_end_effector(source, model, wrist, key) for wrist in wrists]


def _find_end_effector(source: mujoco.MjSpec, model: mujoco.MjModel, wrist: int, key: str) -> str:
    """`wrist` is the body of an arm's last joint."""
    rigid = np.flatnonzero(model.body_weldid == wrist).tolist()
    fingers = [b for b in range(model.nbody) if model.body_parentid[b] in rigid and b not in rigid]
    sites = [model.site(index).name for index in range(model.nsite) if model.site_bodyid[index] in rigid]
    usual = _USUAL_SITES if len(fingers) > 1 else _USUAL_SITES + _FLANGES
    if found := [site for name in usual for site in _called(name, sites)]:
        site, place = found[0], f"the site '{found[0]}'"
    elif len(fingers) > 1:
        data, hand = mujoco.MjData(model), int(model.body_parentid[fingers[0]])
        mujoco.mj_kinematics(model, data)
        middle = np.mean([tip for finger in fingers for tip in fingertips(model, data, finger)], axis=0)
        offset = (middle - data.xpos[hand]) @ data.xmat[hand].reshape(3, 3)
        site = _add_site(source, hand, offset)
        place = f"between the fingertips, at {(offset.round(4) + 0).tolist()} in '{model.body(hand).name}'"
    elif len(sites) == 1 and sites[0]:
        site, place = sites[0], f"the site '{sites[0]}'"
    else:
        choices = filter(None, [*sites, *(model.body(body).name for body in rigid)])
        raise ConfigError(
            f"It is not clear where the end effector on '{model.body(wrist).name}' is. "
            f"Set {key}.site to a site or a body, such as {', '.join(choices)}."
        )
    log.info(f"The end effector is {place}. {key}.site chooses another.")
    return str(site)


def _called(name: str, candidates: Sequence[str]) -> list[str]:
    """That very name, or else all that are it under a prefix."""
    return [name] if name in candidates else [c for c in candidates if c.endswith((f"/{name}", f"_{name}"))]


def _add_site(source: mujoco.MjSpec, body: int, position: Array) -> str:
    name = f"end effector of body {body}"
    next(each for each in source.bodies if each.id == body).add_site(
        name=name, pos=position, quat=[1, 0, 0, 0]
    )
    return name


class _InverseSolver:
    """Levenberg-Marquardt steps, each one a bounded least-squares problem for mink."""

    def __init__(self, model: mujoco.MjModel, site: str, joints: Sequence[str], freeze_others: bool) -> None:
        self._configuration = mink.Configuration(model)
        self._task = mink.FrameTask(site, "site", position_cost=_COST_PER_METRE, orientation_cost=0.0)
        self._addresses = [int(model.joint(name).qposadr[0]) for name in joints]
        self._dofs = [int(model.joint(name).dofadr[0]) for name in joints]
        self._bounds = _Bounds(np.eye(model.nv)[self._dofs])
        others = [dof for dof in range(model.nv) if dof not in self._dofs]
        self._frozen = [mink.DofFreezingTask(model, others)] if freeze_others else None

    def solve(self, goal: ToolPose, seed: Array, low: Array, high: Array, weight: float) -> Array:
        rotation = mink.SO3.from_matrix(goal.orientation)
        self._task.set_target(mink.SE3.from_rotation_and_translation(rotation, goal.position))
        self._task.set_orientation_cost(weight * _COST_PER_METRE)
        best, damping = np.clip(seed, low, high), _LEAST_DAMPING
        least = self._move_to(best)
        for _ in range(_MOST_STEPS):
            self._bounds.room = np.minimum(np.append(high - best, best - low), _LONGEST_STEP)
            step = mink.solve_ik(
                self._configuration,
                [self._task],
                1.0,
                "daqp",
                damping,
                limits=[self._bounds],
                constraints=self._frozen,
            )
            trial = np.clip(best + step[self._dofs], low, high)
            settled = np.abs(trial - best).max() < _SETTLED
            if (error := self._move_to(trial)) < least:
                best, least, damping = trial, error, max(damping / 5, _LEAST_DAMPING)
            else:
                damping *= 20
                self._move_to(best)
            if settled:
                break
        return np.asarray(best)

    def _move_to(self, positions: Array) -> float:
        """Returns the weighted error there."""
        self._configuration.data.qpos[self._addresses] = positions
        self._configuration.update()
        return float(np.linalg.norm(self._task.cost * self._task.compute_error(self._configuration)))


class _Bounds(mink.Limit):  # type: ignore[misc]
    """`room` is how far each joint may step up, and then down: by the robot's ranges, not the model's."""

    def __init__(self, selection: Array) -> None:
        self._directions = np.vstack([selection, -selection])
        self.room = np.zeros(len(self._directions))

    def compute_qp_inequalities(self, configuration: mink.Configuration, dt: float) -> mink.Constraint:
        return mink.Constraint(self._directions, self.room)
