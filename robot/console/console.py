"""The console's main loop. It handles commands at every tick, and between jobs it holds and watches the arm.

Work that takes longer than a tick goes through `hold_during`, so that the safety stage sees a frozen loop
only when there is one. After any outage, only a motion command that was sent since is a go-ahead.
"""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np
from omegaconf import DictConfig

from policyloop.robot.backend import Observation
from policyloop.robot.config.compose import settings
from policyloop.robot.console import commands
from policyloop.robot.console.channel import (
    Answer,
    Channel,
    CommandRequest,
    Heartbeat,
    ServerFault,
    StateRequest,
    listen,
    open_channel,
    scratch_folder,
)
from policyloop.robot.console.collect import Collect
from policyloop.robot.console.controls import Controls, Shovable
from policyloop.robot.console.debug import Debug
from policyloop.robot.console.evaluate import Evaluate
from policyloop.robot.console.session import Session, open_session
from policyloop.robot.console.state_machine import Phase, StateMachine
from policyloop.robot.control.stop import StopInput
from policyloop.robot.data.surprise import as_texts
from policyloop.robot.errors import ConfigError, Fault, Stopped
from policyloop.robot.evaluation.runs import RunKeys
from policyloop.robot.interrupts import deferred_interrupts
from policyloop.robot.readings import is_picture, pictured
from policyloop.robot.spec import Array, names

FORMAT = 1


class _ConsoleKeys(msgspec.Struct):
    port: str
    heartbeat_s: Annotated[float, msgspec.Meta(ge=0.5, le=60)]
    runs: str | None


class Console:
    """`stack` closes the runs that the views open."""

    def __init__(self, session: Session, channel: Channel, confirmed: bool, stack: ExitStack) -> None:
        self.session, self.link = session, channel.link
        self._machine, self._channel, self._robot = session.machine, channel, session.robot
        self.controls = Controls(session, confirmed)
        self._debug, self._collect, self._evaluate = Debug(session), Collect(session), Evaluate(session)
        parts = self.controls, self._debug, self._collect, self._evaluate
        self._handlers = {kind: handle for part in parts for kind, handle in part.handlers.items()}
        self._after_pause: CommandRequest | None = None
        self._carry_on = False
        self._outages, self._outage_noticed_s = self._robot.safety.outages, -math.inf
        for close in (self._debug.directory.close, self._collect.close, self._evaluate.close):
            stack.callback(close)
        self._machine.serve = self._serve

    def run(self) -> None:
        """Serve until Ctrl-C, and then hold or park the arm."""
        with self._robot, deferred_interrupts() as self._machine.interrupted:
            if self._robot.backend.simulated:
                self._debug.stage()
            for resume in (self._collect.resume, self._evaluate.resume):
                try:
                    resume()
                except ConfigError as refusal:  # The other views still work, and a setting can be put back.
                    self._machine.notice = str(refusal)
            while not self._machine.interrupted():
                self._run_next_job()

    def _run_next_job(self) -> None:
        try:
            (self._machine.next_job() or self._idle)()
        except ServerFault as fault:
            self._robot.may_park = False
            self._robot.halt(fault)
            raise
        except Fault as fault:
            self.controls.halt(fault)
            self._debug.step_mode.forget()
        except ConfigError as refusal:  # Such as a folder that cannot be written.
            if refusal is self.session.telemetry.error:
                raise  # It cut an episode short, whose recording ends only when its run is closed.
            self._machine.notice = str(refusal)

    def _idle(self) -> None:
        self._machine.should_stop()
        if self._robot.backend.simulated or (self._robot.is_engaged and self.controls.fault is None):
            self._robot.idle()
        else:
            self._robot.safety.expect_wait(1 / self._robot.clock.rate_hz)  # Sending nothing is no freeze.
            self._robot.observe()

    def _serve(self) -> None:
        machine = self._machine
        self._notice_outage()
        self.controls.pass_on_instruction()
        if self._after_pause is not None and machine.phase is not Phase.RUNNING:
            change, self._after_pause = self._after_pause, None
            self._handle(change)
            self._carry_on = True
        elif self._carry_on:  # One call later, so that a pause or a disconnection meanwhile has been handled.
            self._carry_on = False
            if machine.phase is Phase.PAUSED and machine.owner is not None:
                self._debug.run()
        for request in self._channel.receive():
            if isinstance(request, Heartbeat):
                machine.note_heartbeat(request.client, request.heard_s)
            elif isinstance(request, StateRequest):
                self._send_state(request)
            elif request.name == "configure" and (machine.phase, machine.activity) == (
                Phase.RUNNING,
                "debug",
            ):
                self._handle_after_pause(request)
            else:
                self._handle(request)

    def _handle_after_pause(self, request: CommandRequest) -> None:
        """Composing a configuration takes longer than a tick, so the arm is held for it."""
        if self._after_pause is None:
            self._after_pause = request
            self._machine.pause()
        else:
            self._channel.answer(Answer(request.id, "Another change is being made."))

    def _handle(self, request: CommandRequest) -> None:
        command = msgspec.convert(request.fields, commands.COMMANDS[request.name])
        self._machine.note_heartbeat(request.client, request.sent_s)
        try:
            if command.moves:
                self._require_motion_allowed(request)
            if isinstance(command, commands.Resume) and self._machine.activity == "debug":
                self._machine.require(Phase.PAUSED)
                command = commands.Run()  # Which takes up any new settings.
            self._handlers[type(command)](command)
        except (ConfigError, Fault) as refusal:
            self._channel.answer(Answer(request.id, str(refusal)))
            if isinstance(refusal, Fault):
                raise
            return
        if command.moves:
            self._machine.set_owner(request.client, request.sent_s)
            self._go_ahead()
        if isinstance(command, commands.Shove | commands.Collect | commands.Evaluate):
            self._debug.step_mode.forget()
        self._channel.answer(Answer(request.id, state=self._state()))

    def _require_motion_allowed(self, request: CommandRequest) -> None:
        self.controls.require_motion_allowed()
        self._notice_outage()
        if request.sent_s < self._outage_noticed_s:
            raise ConfigError(
                "This was sent before the end of an outage, so it is no go-ahead. Send it again."
            )
        if time.monotonic() - request.sent_s > self._machine.heartbeat_s:
            raise ConfigError("The loop was busy for too long after this was sent. Send it again.")
        if self._collect.review is not None:
            raise ConfigError("Keep or discard the collected episode first.")

    def _go_ahead(self) -> None:
        """Clear a known outage for the job that was just queued. A waiting episode clears its own."""
        if self._machine.has_job and self._robot.safety.outage is not None and not self._notice_outage():
            self._robot.safety.go_ahead()

    def _notice_outage(self) -> bool:
        """Whether there has been a new one. It withdraws whatever motion was asked for until now."""
        safety = self._robot.safety
        if safety.outage is not None:
            safety.note_time()  # Or a go-ahead for this outage would also clear a freeze that followed it.
        if safety.outages == self._outages:
            return False
        self._outages, self._outage_noticed_s = safety.outages, time.monotonic()
        if safety.outage is None:  # A freeze fell within the loop's own go-ahead, which cleared it.
            self._machine.hold()
        elif self._machine.owner is not None:
            self._machine.explain_pause(str(safety.outage))
        return True

    def _send_state(self, request: StateRequest) -> None:
        answer = Answer(request.id, state=self._state(), ticks=self.session.telemetry.ticks(request.since))
        seen, surprise = self._view()
        images: dict[str, Array] = {}
        # A picture that stands still is sent again when it gains or loses its map.
        if seen is not None and request.images_ns not in (None, stamp := seen.capture_ns + bool(surprise)):
            images = dict(seen.images)
            for name, sensor in pictured(self._robot.backend.spec).items():
                images[name] = np.asarray(seen.sensors[sensor.name], np.float32)
                answer.depth_units[name] = sensor.unit
            answer.image_shapes = {camera: image.shape for camera, image in images.items()}
            answer.images_ns, answer.surprise = stamp, as_texts(surprise) or {}
        self._channel.answer(answer, list(images.values()))

    def _view(self) -> tuple[Observation | None, Mapping[str, Array] | None]:
        """The pictures to show and the monitor's maps. A trial's turns run on other loops, and give none."""
        step = self.session.loop.newest_step
        if step is None or step.surprise is None:
            return self._robot.observation, None
        # The monitor has yet to see the newest pictures. Whoever it has called needs them live all the same.
        return self._robot.observation if step.calls_operator else step.observation, step.surprise

    def _state(self) -> dict[str, Any]:
        session, machine, telemetry = self.session, self._machine, self.session.telemetry
        return {
            "format": FORMAT,
            "phase": self._phase(),
            "activity": machine.activity,
            "notice": machine.notice,
            "called": machine.is_called,
            "monitor_notice": "" if session.is_blind else session.loop.controller.monitor_notice,
            "engaged": self._robot.is_engaged,
            "blind": session.is_blind,
            "steered": machine.teleoperated,
            "piloted": machine.teleoperated or bool(telemetry.step and telemetry.step.intervention),
            **self.controls.describe(),
            "robot": _describe_robot(session),
            "settings": None if session.is_blind else _describe_settings(session),
            "episode": telemetry.episode,
            "joints": telemetry.joints(),
            "skeletons": telemetry.skeletons(telemetry.measured()),
            "debug": self._debug.describe(),
            "collect": self._collect.describe(),
            "evaluate": self._evaluate.describe(),
        }

    def _phase(self) -> str:
        if (fault := self.controls.fault) is not None:
            return "stopped" if isinstance(fault, Stopped) else "fault"
        return "review" if self._collect.review is not None else self._machine.phase


@contextmanager
def open_console(config: DictConfig, out: Path) -> Iterator[Console]:
    """Open the devices and start the web server. Runs are stored in `out`. Nothing moves yet."""
    keys = settings(config.console, _ConsoleKeys)
    _check(config, keys)
    with ExitStack() as serving, ExitStack() as running:
        listen(int(keys.port)).close()  # A port that is taken is refused before a policy loads.
        scratch = serving.enter_context(scratch_folder())
        session = running.enter_context(open_session(config, out, StateMachine(keys.heartbeat_s)))
        safety = session.robot.safety
        # A simulator has no stop input unless it is given one, and must not set that of the arms.
        safety.stop = safety.stop or StopInput(scratch / "STOP")
        # The server outlasts the session, so that the stop button works while the arm parks.
        channel = serving.enter_context(
            open_channel(
                int(keys.port), scratch, safety.stop.file, _runs_folder(keys, session.out), keys.heartbeat_s
            )
        )
        yield Console(session, channel, safety.simulated or not settings(config, RunKeys).confirm, running)


def _check(config: DictConfig, keys: _ConsoleKeys) -> None:
    for package in ("aiohttp", "plotly"):  # The server's process needs them, and this one does not.
        if find_spec(package) is None:
            raise ModuleNotFoundError(name=package)
    if not (keys.port.isascii() and keys.port.isdigit() and int(keys.port) < 2**16):
        raise ConfigError(f"console.port must be a number from 0 to 65535, not '{keys.port}'.")
    if config.clock != "wall":
        raise ConfigError("The console keeps a person's pace, so it needs clock=wall.")


def _runs_folder(keys: _ConsoleKeys, out: Path) -> Path:
    if keys.runs is not None:
        return Path(keys.runs).expanduser().resolve()
    usual = Path("runs").resolve()
    return usual if out.resolve().is_relative_to(usual) else out.resolve()


def _describe_robot(session: Session) -> dict[str, Any]:
    loop, teleoperator = session.loop, session.loop.teleoperator
    return {
        "name": loop.backend.spec.name,
        "simulated": loop.backend.simulated,
        "rate_hz": loop.clock.rate_hz,
        "speed_scale": loop.robot.motion.speed_scale,
        "state": names(loop.spec.state),
        "cameras": names(loop.spec.cameras),
        "depths": list(pictured(loop.backend.spec)),
        "sensors": {each.name: each.unit for each in loop.backend.spec.sensors if not is_picture(each)},
        "shoves": isinstance(loop.backend, Shovable),
        "has_policy": not loop.teleoperation_only,
        "teleop": None if teleoperator is None else "keys" if teleoperator.needs_keys else "device",
    }


def _describe_settings(session: Session) -> dict[str, Any]:
    loop = session.loop
    return {
        "policy": loop.link.spec.name,
        "strategy": loop.controller.strategy.name,
        "horizon": loop.controller.horizon,
        "instruction": loop.instruction,
        "chunk_rows": loop.controller.policy_spec.chunk_rows,
        "monitored": loop.controller.monitor is not None,
        "chosen": session.chosen,
        "strategies": session.strategies,
    }
