"""The commands that work in every view: stop, pause, the operator's answers, and what follows a fault."""

import logging
from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable

from policyloop.robot.backend import Observation
from policyloop.robot.console import commands
from policyloop.robot.console.session import Session
from policyloop.robot.console.state_machine import IN_EPISODE, Phase
from policyloop.robot.control.operator import Signal
from policyloop.robot.errors import BackendFault, ConfigError, Fault, LinkFault, PolicyFault, Stopped

log = logging.getLogger(__name__)


@runtime_checkable
class Shovable(Protocol):
    def shove(self) -> Observation: ...


class Controls:
    def __init__(self, session: Session, confirmed: bool) -> None:
        self.fault: Fault | None = None
        self._session, self._machine, self._loop = session, session.machine, session.loop
        assert self._loop.robot.safety.stop is not None
        self.stop_file = self._loop.robot.safety.stop.file
        self._confirmed = confirmed
        self._instruction: str | None = None
        """One that was sent before its episode had begun."""
        self.handlers: dict[type, Callable[[Any], None]] = {
            commands.Stop: self._stop,
            commands.Clear: self._clear,
            commands.Confirm: self._confirm,
            commands.Pause: lambda _: self._machine.hold(),
            commands.End: lambda _: self._machine.end(),
            commands.Resume: self._resume,
            commands.Score: self._score,
            commands.Takeover: self._take_over,
            commands.Press: self._press,
            commands.Shove: self._shove,
            commands.Instruct: self._instruct,
        }

    def describe(self) -> dict[str, Any]:
        fault = self.fault and {
            "reason": self.fault.reason,
            "cause": self._cause(self.fault),
            "clearable": self._is_clearable(self.fault),
        }
        return {"fault": fault, "confirmed": self._confirmed}

    def require_motion_allowed(self) -> None:
        if self.fault is not None:
            raise ConfigError(f"The arm holds until this is cleared: {self._cause(self.fault)}")
        if not self._confirmed:
            raise ConfigError("Confirm first that the area is clear, and the power switch within reach.")

    def halt(self, fault: Fault) -> None:
        """The first fault stays on show, unless a worse one follows."""
        if self.fault is None:
            self._loop.robot.halt(fault)
        elif self._is_clearable(fault) or not self._is_clearable(self.fault):
            return
        self.fault, self._loop.robot.may_park = fault, False
        self._machine.end()
        log.warning(self._cause(fault) if isinstance(fault, Stopped) else _in_full(fault))

    def pass_on_instruction(self) -> None:
        """An episode starts with the configured instruction, so a change waits until it has begun."""
        if self._instruction is None or self._machine.has_job:
            return
        if self._machine.phase not in IN_EPISODE:
            self._instruction = None
        elif (telemetry := self._session.telemetry).is_rolling:
            self._session.rolling_loop.controller.set_instruction(self._instruction)
            telemetry.note_instruction(self._instruction)
            self._instruction = None

    def _instruct(self, change: commands.Instruct) -> None:
        if self._machine.phase is Phase.IDLE:
            raise ConfigError("No episode is under way. Set the next one's instruction with configure.")
        self._machine.require(Phase.RUNNING, Phase.PAUSED, Phase.READY)
        if self._machine.activity == "evaluate":
            raise ConfigError("An evaluation scores the instruction that it was set, so that cannot change.")
        self._instruction = change.instruction
        self.pass_on_instruction()

    def _cause(self, fault: Fault) -> str:
        if isinstance(fault, Stopped):
            return "The stop input is set, and the arm holds its pose."
        if self._session.is_blind and isinstance(fault, PolicyFault | LinkFault):
            return "A candidate's policy failed. The terminal has the cause, which may give the trial away."
        return _in_full(fault)

    def _is_clearable(self, fault: Fault) -> bool:
        """After a fault of a physical arm, every check of the start-up has to be made again."""
        simulated = self._loop.backend.simulated
        return isinstance(fault, Stopped | PolicyFault) or (simulated and isinstance(fault, BackendFault))

    def _stop(self, _: commands.Stop) -> None:
        """The server has set it already. Setting it again undoes a clear that was on its way."""
        try:
            self.stop_file.touch()
        except OSError as error:
            self._machine.notice = (
                f"Cannot write {self.stop_file}: {error.strerror}. Only this arm is stopped."
            )
            self.halt(Stopped(self._machine.notice))

    def _clear(self, _: commands.Clear) -> None:
        if self.fault is None:
            raise ConfigError("There is nothing to clear.")
        if not self._is_clearable(self.fault):
            raise ConfigError(
                "This fault cannot be cleared. Put its cause right, and start the console anew."
            )
        try:
            self.stop_file.unlink(missing_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot remove {self.stop_file}: {error.strerror}.") from error
        if self._loop.robot.is_engaged:
            self._loop.robot.engage()  # After a stop, `hold_during` watches the arm again only from here on.
        self.fault, self._loop.robot.may_park = None, True

    def _confirm(self, _: commands.Confirm) -> None:
        self._confirmed = True

    def _resume(self, _: commands.Resume) -> None:
        self._machine.require(Phase.READY, Phase.PAUSED)
        self._machine.signal(Signal.GO)

    def _score(self, score: commands.Score) -> None:
        self._machine.require(Phase.RUNNING, Phase.PAUSED, Phase.OUTCOME)
        self._machine.signal(Signal(score.outcome))

    def _take_over(self, _: commands.Takeover) -> None:
        self._machine.require(Phase.RUNNING, Phase.PAUSED)
        if self._loop.teleoperator is None or self._loop.teleoperation_only or self._machine.teleoperated:
            raise ConfigError("A takeover needs both a policy and a teleoperator, such as teleop=keyboard.")
        self._machine.signal(Signal.TAKE_OVER)

    def _press(self, press: commands.Press) -> None:
        self._machine.require(*IN_EPISODE)
        if self._loop.teleoperator is None or not self._loop.teleoperator.needs_keys:
            raise ConfigError("Keys move the arm only with teleop=keyboard.")
        self._machine.notice = self._loop.teleoperator.press(press.key) or self._machine.notice

    def _shove(self, _: commands.Shove) -> None:
        if not isinstance(backend := self._loop.backend, Shovable):
            raise ConfigError("Only the simulator has a cube to shove.")
        if self._machine.activity == "evaluate":
            self._machine.require(Phase.IDLE)
        self._loop.robot.observation = backend.shove()


def _in_full(fault: Fault) -> str:
    return " ".join([str(fault), *getattr(fault, "__notes__", [])])
