"""A run of a Python caller's own objects, with functions in the operator's place."""

import hashlib
import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from policyloop.robot.backend import Backend
from policyloop.robot.config.compose import to_yaml
from policyloop.robot.config.wiring import LoadedPolicy
from policyloop.robot.control.corrector import ResidualCorrector
from policyloop.robot.control.loop import ControlLoop, take_robot
from policyloop.robot.control.mapping import Mapping
from policyloop.robot.control.monitors import Monitor
from policyloop.robot.control.operator import Operator, Question, Signal
from policyloop.robot.errors import BackendFault, ConfigError
from policyloop.robot.evaluation.folder import flatten, require_usable
from policyloop.robot.evaluation.resuming import pin_parts
from policyloop.robot.evaluation.runner import Preview, needs_attendance
from policyloop.robot.evaluation.runs import (
    Frontend,
    Run,
    RunKeys,
    require_simulated,
    require_simulated_class,
    require_virtual,
)
from policyloop.robot.evaluation.shipped_use import notes
from policyloop.robot.loading import is_address, load_corrector, load_monitor, policy_node
from policyloop.robot.policy import Policy
from policyloop.robot.portable import Portable, is_factory
from policyloop.robot.spec import names
from policyloop.robot.subscriber import Subscriber
from policyloop.robot.transport.client import PolicyClient
from policyloop.robot.transport.process import POLICY_REMEDY, PolicyProcess

_REMEDIES = {
    "backend": "Pass a factory that builds it, such as functools.partial(SimBackend, task).",
    "policy": POLICY_REMEDY,
    "monitor": "Pass a shipped name, a folder, or a factory such as functools.partial(load_monitor, ...).",
    "corrector": "Pass a shipped name or a folder.",
}
_DEEPEST = 5
"""Levels of objects within objects whose settings are stored."""


class PythonRun(Run):
    """`parts` are the backend, the policy and `run_episode`'s options, as `evaluate` was given them."""

    def __init__(
        self, parts: dict[str, Any], out: Path, keys: RunKeys, subscribers: Sequence[Subscriber]
    ) -> None:
        parts = pin_parts(parts, out) if keys.resume else parts
        self.out, self.keys, self.parts, self._subscribers = out, keys, parts, subscribers
        self._built: dict[str, Any] = {}
        self._is_in_worker = False
        self._policy_in_process: dict[str, Any] | None = None
        if isinstance(process := parts["policy"], PolicyProcess):
            source = settings_of(process.source)
            named = source if isinstance(source, dict) else {"class": source}
            self._policy_in_process = named | settings_of(process.options)
        self._recall_latency(parts["latency_ms"])

    def set_latency(self, milliseconds: int) -> None:
        self.parts, self.measured_ms = self.parts | {"latency_ms": milliseconds}, milliseconds

    @contextmanager
    def open(self, loaded: LoadedPolicy | None = None) -> Iterator[ControlLoop]:
        parts = {name: part.load() if self._is_in_worker else part for name, part in self.parts.items()}
        with ExitStack() as stack:
            loaded, policy = loaded or stack.enter_context(LoadedPolicy()), parts["policy"]
            if isinstance(policy, Path) or (isinstance(policy, str) and not is_address(policy)):
                loaded.load_node(policy_node(policy, {}))  # It loads while the backend is built.
            elif not isinstance(policy, str | PolicyProcess | PolicyClient):
                parts["policy"] = _build("policy", policy, Policy)
            for name, kind, load in (
                ("monitor", Monitor, load_monitor),
                ("corrector", ResidualCorrector, load_corrector),
            ):
                if (part := parts[name]) is not None:
                    parts[name] = load(part) if isinstance(part, str | Path) else _build(name, part, kind)
            if not isinstance(parts["backend"], Backend):  # The caller's own stays open.
                parts["backend"] = stack.enter_context(_build("backend", parts["backend"], Backend))
            self._built = dict(parts)
            backend, policy = parts.pop("backend"), parts.pop("policy")
            require_simulated(backend.simulated or not self._is_in_worker)
            policy = loaded.address(self.load_timeout_s) or policy
            limits = {name: parts.pop(name) for name in ("clock", "motion", "safety", "workspace")}
            robot = take_robot(backend, stop=parts.pop("stop_file"), **limits)
            yield stack.enter_context(ControlLoop(robot, policy, subscribers=self._subscribers, **parts))

    def open_subscribers(self) -> AbstractContextManager[Sequence[Subscriber]]:
        return nullcontext(self._subscribers)

    def for_workers(self) -> Self:
        parts, run = dict(self.parts), copy(self)
        require_virtual(parts["clock"])
        if isinstance(backend := parts["backend"], Backend):
            require_simulated(backend.simulated)
        require_simulated_class(backend.func if isinstance(backend, partial) else backend)
        if isinstance(parts["policy"], PolicyProcess):
            parts["policy"] = parts["policy"].address()
        run.parts = {
            name: Portable(part, name, _REMEDIES.get(name, "Leave out `workers`."))
            for name, part in parts.items()
        }
        run._subscribers, run._is_in_worker = (), True
        return run

    def preview(self, loop: ControlLoop) -> Preview:
        built = self._built | {"motion": loop.robot.motion, "safety": loop.robot.safety.settings}
        built |= {"instruction": loop.instruction, "max_ticks": loop.max_ticks}
        built["clock"] = "virtual" if loop.clock.is_virtual else "wall"
        if loop.link.spec.fingerprint or not isinstance(built["policy"], Policy):
            # The results hold its name and its fingerprint.
            built["policy"] = None if loop.link.spec.fingerprint else self._policy_in_process
        objects = {name: settings_of(part) for name, part in built.items() if part is not None}
        robot = loop.backend.spec
        cameras = {camera.name: [camera.height, camera.width] for camera in robot.cameras}
        objects["backend"] |= {
            "rate_hz": robot.rate_hz,
            "joints": list(names(robot.state)),
            "cameras": cameras,
        }
        return replace(super().preview(loop), objects=objects)

    def stored_settings(self, shown: Preview) -> str:
        keys = {name: getattr(self.keys, name) for name in ("episodes", "seed", "record")}
        keys |= {} if self.measured_ms is None else {"latency_ms": self.measured_ms}
        return to_yaml(shown.objects | keys | {"out": str(self.out)}) + notes(flatten(shown.objects))

    def require_usable(self) -> None:
        if not self.keys.resume:  # The settings of a resume are known only once the objects are built.
            require_usable(self.out, "", resume=False)


def _build(name: str, given: Any, kind: type) -> Any:
    built = given() if not isinstance(given, kind) and is_factory(given) else given
    if not isinstance(built, kind):
        raise ConfigError(f"`{name}` must be a {kind.__name__} or give one, not {built!r}. {_REMEDIES[name]}")
    return built


def settings_of(value: Any, depth: int = _DEEPEST, everything: bool = False) -> Any:
    """`value` as plain data: for an object, its class and the attributes that its constructor names.

    An argument `gain` is looked for as `gain` and as `_gain`. Other attributes may be state, and so may the
    arrays of a backend. A `Mapping` has no state, so all of its attributes count.
    """
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.size <= 64 else hashlib.sha256(value.tobytes()).hexdigest()[:16]
    if value is None or type(value) in (bool, int, float):
        return value if value == value else "nan"  # NaN would differ from itself on every resume.
    if isinstance(value, str | Path):
        return str(value)
    if isinstance(value, list | tuple) and depth:
        return [settings_of(item, depth - 1, everything) for item in value]
    if isinstance(value, dict) and depth:
        return {str(key): settings_of(item, depth - 1, everything) for key, item in value.items()}
    if isinstance(value, partial):
        return settings_of({"class": value.func, **value.keywords}, depth + 1)
    if inspect.isroutine(value) or isinstance(value, type):
        return value.__qualname__
    return _attributes_of(value, depth, everything)


def _attributes_of(value: Any, depth: int, everything: bool) -> dict[str, Any]:
    kind, everything = type(value), everything or isinstance(value, Mapping)
    fields = getattr(kind, "__struct_fields__", None) or [
        name
        for base in kind.__mro__
        if inspect.isfunction(init := vars(base).get("__init__"))
        for name in inspect.signature(init).parameters
    ]
    if everything and hasattr(value, "__dict__"):
        fields = [name.lstrip("_") for name in vars(value)]
    found: dict[str, Any] = {"class": kind.__qualname__}
    for name in fields if depth else ():
        item = getattr(value, name, getattr(value, f"_{name}", None))
        if item is not None and not (isinstance(value, Backend) and isinstance(item, np.ndarray)):
            found[name] = settings_of(item, depth - 1, everything)
    return found


class PythonFrontend(Frontend):
    """For `evaluate`, whose caller gives functions to reset a physical scene and to judge an episode."""

    def __init__(self, reset_scene: Callable[[], object] | None, judge: Callable[[], bool] | None) -> None:
        for name, function in {"reset_scene": reset_scene, "judge": judge}.items():
            if function is not None and not is_factory(function):
                raise ConfigError(f"`{name}` must be a function without arguments, not {function!r}.")
        self._reset_scene, self._judge = reset_scene, judge
        self.has_functions = reset_scene is not None or judge is not None

    def require_operator(self, loop: ControlLoop, scored: bool) -> None:
        if loop.teleoperator is not None and loop.teleoperator.needs_keys:
            raise ConfigError("A keyboard teleoperator needs a terminal. Use `policyloop collect` for it.")
        if not needs_attendance(loop.backend):
            if self.has_functions:
                raise ConfigError(
                    f"'{loop.spec.name}' resets its own scene and judges its own episodes. "
                    "Leave out `reset_scene` and `judge`."
                )
        elif self._reset_scene is None or self._judge is None:
            raise ConfigError(
                f"Someone must reset the scene around '{loop.spec.name}' and say how each episode went. Pass "
                "both `reset_scene` and `judge`, or set `unattended = True` on a backend that does it itself."
            )
        elif loop.max_ticks is None:
            raise ConfigError("An episode on this arm would never end by itself. Pass `max_ticks`.")

    def attend(self, loop: ControlLoop, confirm: bool) -> AbstractContextManager[object]:
        if confirm and not loop.backend.simulated:
            raise ConfigError(
                "The configuration wants a go-ahead before the arm moves, and `evaluate` has no terminal. "
                "Give load_config 'confirm=false'."
            )
        if self._reset_scene is not None and self._judge is not None:
            loop.operator = _FunctionOperator(self._reset_scene, self._judge)
        return nullcontext()


class _FunctionOperator(Operator):
    """Calls each function on a thread, while the loop holds the arm and obeys the stop file."""

    present, takes_calls = True, False

    def __init__(self, reset_scene: Callable[[], object], judge: Callable[[], bool]) -> None:
        self._reset_scene, self._judge = reset_scene, judge
        self._question: Question | None = None
        self._answer: Future[Signal] | None = None

    def ask(self, question: Question) -> None:
        self._question = question

    def poll(self) -> Signal | None:
        if self._answer is not None and not self._answer.done():
            return None
        answer, question, self._answer, self._question = self._answer, self._question, None, None
        signal = None if answer is None else answer.result()
        if question is None:
            return signal
        # The loop asks again after an outage, and what was answered across one does not count.
        self._answer = Future()
        threading.Thread(target=self._call, args=[question, self._answer], daemon=True).start()
        return None

    def explain_pause(self, cause: str) -> None:
        raise BackendFault(f"{cause} The arm moves on only at a go-ahead. Carry on with resume=True.")

    def _call(self, question: Question, answer: Future[Signal]) -> None:
        try:
            if question is Question.READY:
                self._reset_scene()
                answer.set_result(Signal.GO)
            elif isinstance(success := self._judge(), bool | np.bool_):
                answer.set_result(Signal.SUCCESS if success else Signal.FAILURE)
            else:
                answer.set_exception(ConfigError(f"`judge` must return True or False, not {success!r}."))
        except BaseException as error:  # noqa: BLE001 - `poll` raises it on the loop's thread
            answer.set_exception(error)
