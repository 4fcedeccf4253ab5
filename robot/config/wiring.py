"""From a configuration to a control loop that is ready to roll out."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Self

import msgspec
from msgspec import Meta, Struct
from omegaconf import DictConfig

from policyloop.robot.backend import Backend
from policyloop.robot.config.compose import build, is_given, settings, to_plain
from policyloop.robot.config.monitor_source import announce_monitor
from policyloop.robot.config.targets import instantiate, locate
from policyloop.robot.control.loop import ControlLoop, take_robot
from policyloop.robot.control.robot_controller import RobotController
from policyloop.robot.control.stop import DEFAULT_FILE, StopInput, Switch
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import ConfigError
from policyloop.robot.link import PolicyLink
from policyloop.robot.subscriber import Subscriber, as_subscribers
from policyloop.robot.transport.client import connect_servers
from policyloop.robot.transport.process import PolicyProcess
from policyloop.robot.watching.view import View

Seconds = Annotated[float, Meta(gt=0, le=86_400)]


class LinkKeys(Struct):
    connect_timeout_s: Seconds
    warm_up_timeout_s: Seconds
    request_timeout_s: Seconds
    reconnect_timeout_s: Seconds
    keys: str | None
    jpeg_quality: Annotated[int, Meta(ge=1, le=100)] | None
    shared_memory: bool
    batch: bool


class _ClockKey(Struct):
    clock: str | None


class _LoopKeys(Struct):
    horizon: int | None
    latency_ms: float | str
    instruction: str | None
    instruction_file: str | None
    max_ticks: Annotated[int, Meta(ge=1)] | None


@dataclass(frozen=True)
class Devices:
    """The devices, the connection and the user's subscribers, which a command's loops share."""

    backend: Backend
    link: PolicyLink | None
    teleoperator: Teleoperator | None
    stop: StopInput | None
    subscribers: Sequence[Subscriber] = ()
    view: View | None = None


class LoadedPolicy:
    """A local policy's process, kept for as long as one configuration after another names the same policy."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._node: dict[str, Any] | None = None
        self._process: PolicyProcess | None = None

    @property
    def is_local(self) -> bool:
        return self._process is not None

    def load(self, config: DictConfig) -> None:
        """Start loading, without waiting."""
        self.load_node(to_plain(config.policy) if is_local(config) else None)

    def load_node(self, node: dict[str, Any] | None) -> None:
        if node != self._node:
            self._stack.close()
            self._node = self._process = None
            if node is not None:
                self._process, self._node = self._stack.enter_context(PolicyProcess(node)), node

    def address(self, timeout_s: float) -> str | None:
        """Wait until it has loaded. None if the policy is served from elsewhere."""
        return None if self._process is None else self._process.address(timeout_s)

    def mute(self) -> None:
        if self._process is not None:
            self._process.mute()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)


class BorrowedPolicy(LoadedPolicy):
    """A local policy that another process has loaded, and serves at `address`."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._address = address

    def load_node(self, node: dict[str, Any] | None) -> None:
        return

    def address(self, timeout_s: float) -> str:
        return self._address


def is_local(config: DictConfig) -> bool:
    return config.policy is not None and "_target_" in config.policy


@contextmanager
def open_devices(
    config: DictConfig, policy_optional: bool = False, loaded: LoadedPolicy | None = None
) -> Iterator[Devices]:
    """A policy with a `_target_` gets a server process, which outlasts this call if it is in `loaded`.

    An arm has no default policy.
    """
    settings(config.link, LinkKeys)  # Refused now, before a policy starts to load.
    _refuse_noise_on_an_arm(config)
    with ExitStack() as policy_side:
        loaded = loaded or policy_side.enter_context(LoadedPolicy())
        loaded.load(config)
        subscribers = policy_side.enter_context(open_subscribers(config))
        view = _open(policy_side, config.watch)
        # The devices are closed first, so that the arm is never kept waiting by the rest.
        with build(config.backend) as bare, ExitStack() as inputs:
            backend = build(config.noise, backend=bare) if config.noise else bare
            if is_given(config, "disturbance") and config.disturbance and "disturbance" not in config.backend:
                raise ConfigError(f"'{backend.spec.name}' takes no disturbance. Leave that key out.")
            teleoperator, pedal = (_open(inputs, config[key]) for key in ("teleop", "pedal"))
            link = policy_side.enter_context(open_link(config, backend, loaded, policy_optional))
            yield Devices(
                backend, link, teleoperator, _stop_input(config.stop_file, pedal, backend), subscribers, view
            )


def servo_arms(config: DictConfig) -> dict[str, tuple[str, dict[str, Any]]]:
    """The dotted key and the node of each arm of servos, by a role such as follower or left_leader."""
    found = {}
    for group, alone, suffix in (("backend", "follower", ""), ("teleop", "leader", "_leader")):
        node = to_plain(config)[group] or {}
        found[alone] = group, node
        found |= {name + suffix: (f"{group}.arms.{name}", arm) for name, arm in node.get("arms", {}).items()}
    return {role: (key, node) for role, (key, node) in found.items() if {"arm", "port"} <= node.keys()}


def _refuse_noise_on_an_arm(config: DictConfig) -> None:
    """Checked before the backend is built, so that no port is opened for a run that cannot start."""
    if config.noise and config.backend and "_target_" in config.backend:
        kind = locate(str(config.backend["_target_"]))
        # A user's class may decide in its constructor. The noise itself refuses those that are physical.
        if isinstance(kind, type) and kind.__module__.startswith("policyloop.hw."):
            raise ConfigError(
                "Noise is for simulators, and this backend is a physical arm. Leave out noise=."
            )


@contextmanager
def open_subscribers(config: DictConfig) -> Iterator[list[Subscriber]]:
    """Build the `subscribers` key. Those that have a `close` are closed on leaving."""
    given = to_plain(config)["subscribers"] or []
    with ExitStack() as stack:
        built = []
        for index, item in enumerate(given if isinstance(given, list) else [given]):
            built.append(_build_subscriber(item, f"subscribers.{index}"))
            stack.callback(getattr(built[-1], "close", lambda: None))
        yield as_subscribers(built)


def _build_subscriber(item: object, key: str) -> Any:
    if isinstance(item, dict):
        return instantiate(item, key, {})
    if not isinstance(item, str):
        raise ConfigError(
            f"'{key}' must name a class or a function, such as my_file.py:MyLogger, not {item}."
        )
    found = locate(item)
    return instantiate({"_target_": item}, key, {}) if isinstance(found, type) else found


@contextmanager
def open_link(
    config: DictConfig, backend: Backend, loaded: LoadedPolicy, optional: bool = False
) -> Iterator[PolicyLink | None]:
    if not _wants_policy(config, backend, optional):
        yield None
        return
    with connect_policy(config, loaded) as client:
        yield client


def connect_policy(config: DictConfig, loaded: LoadedPolicy) -> AbstractContextManager[PolicyLink]:
    keys = settings(config.link, LinkKeys)
    if keys.keys is not None and is_local(config):
        raise ConfigError("link.keys is for policy=remote. A local policy's server is on loopback.")
    address = loaded.address(keys.warm_up_timeout_s) or to_plain(config.policy)["address"]
    return connect_servers(address, **msgspec.structs.asdict(keys))


def make_robot(config: DictConfig, devices: Devices) -> RobotController:
    parts = {part: build(config[part]) for part in ("safety", "workspace", "motion")}
    return take_robot(devices.backend, clock=settings(config, _ClockKey).clock, stop=devices.stop, **parts)


def make_loop(
    config: DictConfig, devices: Devices, robot: RobotController | None = None, **built: Any
) -> ControlLoop:
    """Loops that take turns on one arm share its `robot`. Parts that are `built` replace the configured."""
    parts = ("strategy", "monitor", "corrector", "action_space", "mapping")
    loop = ControlLoop(
        robot or make_robot(config, devices),
        devices.link,
        teleoperator=devices.teleoperator,
        subscribers=devices.subscribers,
        **{part: built.get(part) or build(config[part]) for part in parts},
        **msgspec.structs.asdict(settings(config, _LoopKeys)),
    )
    announce_monitor(config)
    if devices.view is not None:
        with ExitStack() as unless_attached:
            unless_attached.enter_context(loop.controller)
            devices.view.attach(loop)
            unless_attached.pop_all()
        loop.subscribers.append(devices.view)
    if not loop.clock.is_virtual:
        _freeze_start_up_objects()
    return loop


@cache
def _freeze_start_up_objects() -> None:
    """A full garbage collection that walked every imported module would outlast a tick."""
    gc.collect()
    gc.freeze()


def _open(stack: ExitStack, node: DictConfig | None) -> Any:
    return None if node is None else stack.enter_context(closing(build(node)))


def _wants_policy(config: DictConfig, backend: Backend, optional: bool) -> bool:
    if config.policy is None:
        return False
    if backend.simulated or is_given(config, "policy"):
        return True
    if optional:
        return False
    raise ConfigError(
        "An arm has no default policy. Name one, such as policy=flow policy.path=FOLDER or policy=remote, "
        "or record demonstrations with `collect` and teleop=keyboard or a leader arm."
    )


def _stop_input(file: str | None, pedal: Switch | None, backend: Backend) -> StopInput | None:
    if backend.simulated and file is None and pedal is None:
        return None
    return StopInput(file or DEFAULT_FILE, pedal)
