"""The console's main loop: between jobs the arm is held and watched, and every tick takes commands in."""

import time
from contextlib import ExitStack
from typing import Any

import msgspec

from policyloop.robot.console import commands
from policyloop.robot.console.channel import Channel, ServerFault
from policyloop.robot.console.collect import Collect
from policyloop.robot.console.controls import Controls
from policyloop.robot.console.debug import Debug
from policyloop.robot.console.describe import describe_robot, describe_settings
from policyloop.robot.console.desk import Desk, Phase
from policyloop.robot.console.evaluate import Evaluate
from policyloop.robot.console.station import Rig, Station
from policyloop.robot.console.telemetry import Telemetry
from policyloop.robot.console.wire import Answer, Look, Order, Presence
from policyloop.robot.errors import ConfigError, Fault, Stopped

FORMAT = 1


class Console:
    """`stack` closes the runs that it opens. Each of the rig's loops must have `desk` as its operator."""

    def __init__(self, rig: Rig, desk: Desk, channel: Channel, confirmed: bool, stack: ExitStack) -> None:
        self._station = station = Station(rig, desk, Telemetry(rig.loop, rig.arms))
        self._desk, self._channel, self._robot = desk, channel, rig.loop.robot
        self._controls = Controls(station, confirmed)
        self._debug, self._collect, self._evaluate = Debug(station), Collect(station), Evaluate(station)
        parts = self._controls, self._debug, self._collect, self._evaluate
        self._handlers = {kind: handle for part in parts for kind, handle in part.handlers.items()}
        self._after_pause: Order | None = None
        self._carry_on = False
        for close in (self._debug.shelf.close, self._collect.close, self._evaluate.close):
            stack.callback(close)
        desk.serve = self._serve

    def run(self) -> None:
        if self._station.rig.loop.backend.simulated:
            self._debug.stage()
        for recall in (self._collect.recall, self._evaluate.recall):
            try:
                recall()
            except ConfigError as refusal:  # The other views still work, and a setting can be put back.
                self._desk.notice = str(refusal)
        while not self._desk.interrupted():
            try:
                self._robot.safety.go_ahead()  # Only a fresh command starts a job.
                (self._desk.next_job() or self._rest)()
            except ServerFault as fault:
                self._robot.may_park = False
                self._robot.halt(fault)
                raise
            except Fault as fault:
                self._controls.halt(fault)
                self._debug.stepper.forget()
            except ConfigError as refusal:  # Such as a folder that cannot be written.
                self._desk.notice = str(refusal)

    def _rest(self) -> None:
        self._desk.should_stop()
        may_send = self._robot.is_engaged and self._controls.fault is None
        if may_send or self._station.rig.loop.backend.simulated:
            self._robot.idle()
        else:
            self._robot.observe()

    def _serve(self) -> None:
        desk = self._desk
        if self._after_pause is not None and desk.phase is not Phase.RUNNING:
            order, self._after_pause = self._after_pause, None
            self._obey(order)
            self._carry_on = True
        elif self._carry_on:  # A call later, so that a pause or a departure meanwhile has been heard.
            self._carry_on = False
            if desk.phase is Phase.PAUSED and desk.owner is not None:
                self._debug.run()
        for request in self._channel.receive():
            if isinstance(request, Presence):
                desk.hear(request.client, request.heard_s)
            elif isinstance(request, Look):
                self._show(request)
            elif request.name == "configure" and (desk.phase, desk.activity) == (Phase.RUNNING, "debug"):
                self._obey_after_pause(request)
            else:
                self._obey(request)

    def _obey_after_pause(self, order: Order) -> None:
        """Composing a configuration takes longer than a tick, so the arm is held for it."""
        if self._after_pause is None:
            self._after_pause = order
            self._desk.pause()
        else:
            self._channel.answer(Answer(order.id, "Another change is being made."))

    def _obey(self, order: Order) -> None:
        command = msgspec.convert(order.fields, commands.COMMANDS[order.name])
        self._desk.hear(order.client, order.sent_s)
        try:
            if command.moves:
                self._require_leave_to_move(order)
            if isinstance(command, commands.Resume) and self._desk.activity == "debug":
                self._desk.require(Phase.PAUSED)
                command = commands.Run()  # Which takes up any new settings.
            self._handlers[type(command)](command)
        except (ConfigError, Fault) as refusal:
            self._channel.answer(Answer(order.id, str(refusal)))
            if isinstance(refusal, Fault):
                raise
            return
        if command.moves:
            self._desk.entrust(order.client, order.sent_s)
        if isinstance(command, commands.Shove | commands.Collect | commands.Evaluate):
            self._debug.stepper.forget()
        self._channel.answer(Answer(order.id, state=self._state()))

    def _require_leave_to_move(self, order: Order) -> None:
        self._controls.require_leave_to_move()
        if time.monotonic() - order.sent_s > self._desk.heartbeat_s:
            raise ConfigError("The loop was busy for too long after this was sent. Send it again.")
        if self._collect.pending is not None:
            raise ConfigError("Keep or discard the collected episode first.")

    def _show(self, look: Look) -> None:
        answer = Answer(look.id, state=self._state(), ticks=self._station.telemetry.ticks(look.since))
        seen, images = self._robot.observation, {}
        if seen is not None and look.pictured_ns not in (None, seen.capture_ns):
            images = dict(seen.images)
            answer.pictures = {camera: image.shape for camera, image in images.items()}
            answer.pictured_ns = seen.capture_ns
        self._channel.answer(answer, list(images.values()))

    def _state(self) -> dict[str, Any]:
        station, desk, telemetry = self._station, self._desk, self._station.telemetry
        step = telemetry.step if desk.phase is not Phase.IDLE and not station.blind else None
        return {
            "format": FORMAT,
            "phase": self._phase(),
            "activity": desk.activity,
            "notice": desk.notice,
            "engaged": self._robot.is_engaged,
            "blind": station.blind,
            "steered": desk.steered,
            "piloted": desk.steered or bool(step and step.intervention),
            **self._controls.describe(),
            "robot": describe_robot(station.rig),
            "settings": None if station.blind else describe_settings(station.rig),
            "joints": telemetry.joints(),
            "skeletons": telemetry.skeletons(telemetry.measured()),
            "debug": self._debug.describe(),
            "collect": self._collect.describe(),
            "evaluate": self._evaluate.describe(),
        }

    def _phase(self) -> str:
        if (fault := self._controls.fault) is not None:
            return "stopped" if isinstance(fault, Stopped) else "fault"
        return "review" if self._collect.pending is not None else self._desk.phase
