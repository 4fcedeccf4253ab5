"""The person at the robot: their signals, what these do to an episode, and the go-ahead after an outage."""

import logging
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING

from policyloop.robot.backend import Observation
from policyloop.robot.control.teleoperator import Teleoperator
from policyloop.robot.errors import StopReason
from policyloop.robot.spec import Array
from policyloop.robot.step import Step

if TYPE_CHECKING:
    from policyloop.robot.control.loop import ControlLoop


class Signal(StrEnum):
    GO = "go"
    PAUSE = "pause"
    """Hold the arm, or carry on if it is paused."""
    TAKE_OVER = "take over"
    """Hand the arm to the teleoperator, or back to the policy."""
    SUCCESS = "success"
    FAILURE = "failure"
    REDO = "redo"
    """Drop this episode and roll its seed out again."""
    STOP = "stop"
    """End the run."""


class Question(StrEnum):
    """What the loop is waiting for, with the arm held."""

    READY = "ready"
    PAUSED = "paused"
    CALLED = "called"
    """Paused, because the monitor called the operator."""
    OUTCOME = "outcome"


class Operator:
    """The base class is used when no operator is present."""

    present: bool = False
    takes_calls: bool = True
    """False for a program that stands in for a person, and so cannot decide whether the arm may go on."""
    milestone: int = 0
    """The last one marked in this episode, counted from 1."""

    def poll(self) -> Signal | None:
        """The oldest signal not yet heard. It never waits."""
        return None

    def ask(self, question: Question) -> None:
        """Show that an answer is awaited."""

    def explain_pause(self, cause: str) -> None:
        """Show why the loop is about to pause unasked. The log has it too."""


log = logging.getLogger(__name__)

_ENDINGS = {
    Signal.SUCCESS: StopReason.SUCCESS,
    Signal.FAILURE: StopReason.FAILURE,
    Signal.REDO: StopReason.REDO,
    Signal.STOP: StopReason.INTERRUPTED,
}
_ANSWERS = {
    Question.READY: {Signal.GO, Signal.STOP},
    Question.PAUSED: set(Signal),
    # Someone who saw the same trouble may press pause just after the monitor did, and wants the arm still.
    Question.CALLED: set(Signal) - {Signal.PAUSE},
    Question.OUTCOME: set(_ENDINGS),
}


class OperatorInput:
    """Serves one episode."""

    def __init__(
        self, loop: "ControlLoop", should_stop: Callable[[], bool], teleoperator: Teleoperator | None
    ) -> None:
        self.pauses = 0
        self._loop, self._robot, self._safety = loop, loop.robot, loop.robot.safety
        self._should_stop, self._teleoperator, self._is_only_teleoperated = (
            should_stop,
            teleoperator,
            loop.teleoperation_only,
        )
        self._is_teleoperated, self._is_stopping = loop.teleoperation_only, False

    def begin(self, seed: int, attended: bool, in_place: bool) -> bool:
        """Get the arm and the scene ready. Returns False if the run was stopped meanwhile."""
        self._robot.engage()
        while not in_place and not self._is_stopping:
            self._robot.prepare(seed, not self._is_teleoperated, self._stop_asked)
            if self._safety.outage is None or self._is_stopping:
                break
            self._explain_outage()
            self._await(Question.PAUSED, {Signal.GO, Signal.PAUSE, Signal.STOP})
        if self._is_teleoperated:
            self._hand_over()
        if attended and not self._is_stopping:
            self._await(Question.READY)
        return not self._is_stopping

    def handle_signal(self) -> StopReason | None:
        """Act on this tick's signal. Returns the reason, if it ends the episode."""
        signal = self._poll()
        if signal not in _ENDINGS and self._safety.outage is not None:
            return self.handle_outage()
        return self._handle(self._pause() if signal is Signal.PAUSE else signal)

    def handle_outage(self) -> StopReason | None:
        if self._safety.outage is None:
            return None
        self._explain_outage()
        return self._handle(self._pause())

    @property
    def takes_calls(self) -> bool:
        """Whether anyone is there for the monitor to call."""
        operator = self._loop.operator
        return self._expert_has_arm or (operator.present and operator.takes_calls)

    def handle_call(self, cause: str) -> StopReason | None:
        """The monitor has stopped the arm. Returns the reason, if the answer ends the episode."""
        if self._expert_has_arm:
            self._loop.controller.resume()
            return self.handle_signal()
        if (signal := self._poll()) in _ENDINGS:
            return self._handle(signal)
        call = f"The monitor calls for you. {cause}"
        log.warning(call)
        self._loop.operator.explain_pause(call)
        return self._handle(self._pause(Question.CALLED))

    def takeover(self, observation: Observation) -> Array | None:
        """The teleoperator's command for this tick, if it has the arm."""
        if self._teleoperator is None or not self._is_teleoperated:
            return None
        return self._safety.held if self._safety.is_stale else self._teleoperator.steer(observation)

    def show(self, step: Step) -> None:
        """Let a teleoperator that decides for itself take the arm, or hand it back."""
        teleoperator = self._teleoperator
        if teleoperator is None or self._is_only_teleoperated:
            return
        if teleoperator.wants_arm(step, self._is_teleoperated) != self._is_teleoperated:
            self._swap()

    def judge(self, reason: StopReason, can_ask: bool) -> StopReason:
        """Ask how an episode went that ended without an outcome. A failure keeps its reason."""
        if reason not in (StopReason.TIMEOUT, StopReason.MONITOR):
            return reason
        answer = self._await(Question.OUTCOME) if can_ask else Signal.STOP
        return reason if answer is Signal.FAILURE else _ENDINGS[answer]

    def _handle(self, signal: Signal | None) -> StopReason | None:
        if signal is Signal.TAKE_OVER and self._can_swap():
            self._swap()
            log.info("You have the arm." if self._is_teleoperated else "The policy has the arm.")
        return None if signal is None else _ENDINGS.get(signal)

    @property
    def _expert_has_arm(self) -> bool:
        """A teleoperator took the arm by itself. On a physical arm that is no go-ahead."""
        return self._is_teleoperated and self._loop.backend.simulated

    def _pause(self, question: Question = Question.PAUSED) -> Signal:
        self._loop.controller.pause()
        self.pauses += 1
        can_swap = self._teleoperator is not None and not self._is_only_teleoperated
        if question is not Question.CALLED:
            self._loop.newest_step = None
        signal = self._await(question, _ANSWERS[question] - (set() if can_swap else {Signal.TAKE_OVER}))
        self._loop.newest_step = None
        if signal not in _ENDINGS:
            if self._is_teleoperated:
                self._hand_over()
            self._loop.controller.resume()
        return signal

    def _explain_outage(self) -> None:
        """Someone may have reached for an arm that stood still, so it does not start again by itself."""
        outage = self._safety.outage
        assert outage is not None
        if not self._loop.operator.present:
            raise type(outage)(
                f"{outage} The arm moves on only at an operator's go-ahead, and there is none."
            )
        log.warning(str(outage))
        self._loop.operator.explain_pause(str(outage))

    def _await(self, question: Question, answers: set[Signal] | None = None) -> Signal:
        """Hold the arm until the operator answers. Any answer but a stop is a go-ahead."""
        safety = self._safety
        # A demonstrator needs the arm to tidy the scene, and to bring it to where the episode starts.
        teleoperator = (
            self._teleoperator if self._is_only_teleoperated and question is Question.READY else None
        )
        if teleoperator is None:
            self._robot.hold_position()
        outages = self._ask(question)
        while (signal := self._poll()) is not Signal.STOP:
            safety.note_time()
            if safety.outages != outages:
                log.warning(f"{safety.outage} Keys that were pressed meanwhile do not count.")
                outages = self._ask(question)
            elif signal in (answers or _ANSWERS[question]):
                if teleoperator is not None and safety.outage is not None:
                    self._hand_over()  # The leader has moved on while the arm held.
                safety.go_ahead()
                break
            elif signal is Signal.TAKE_OVER:
                self._can_swap()
            self._pass_tick(teleoperator)
        assert signal is not None
        return signal

    def _ask(self, question: Question) -> int:
        """A key that was pressed before the question is no answer. Returns the count of outages so far."""
        self._safety.note_time()
        while self._poll() not in (None, Signal.STOP):
            pass
        self._loop.operator.ask(question)
        return self._safety.outages

    def _pass_tick(self, teleoperator: Teleoperator | None) -> None:
        robot, safety = self._robot, self._safety
        if teleoperator is None:
            robot.idle()
        else:
            observation = robot.observe()
            robot.act(safety.stall() if safety.is_stale else safety.limit(teleoperator.steer(observation)))

    def _can_swap(self) -> bool:
        if self._teleoperator is None:
            log.warning("There is nothing to take over with. Start with teleop=keyboard, or a leader arm.")
        return self._teleoperator is not None and not self._is_only_teleoperated

    def _swap(self) -> None:
        self._is_teleoperated = not self._is_teleoperated
        if self._is_teleoperated:
            self._hand_over()

    def _hand_over(self) -> None:
        assert self._teleoperator is not None
        self._teleoperator.take(self._safety.held)

    def _stop_asked(self) -> bool:
        """During a slow move, pause stops the run too: the arm must not go on when told to wait."""
        if self._poll() is Signal.PAUSE:
            log.info("A pause during the move to the start pose ends the run.")
            self._is_stopping, self._robot.may_park = True, False
        return self._is_stopping

    def _poll(self) -> Signal | None:
        signal = self._loop.operator.poll()
        self._is_stopping |= signal is Signal.STOP or self._should_stop()
        return Signal.STOP if self._is_stopping else signal
