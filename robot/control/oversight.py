"""What the operator's signals do to an episode."""

import logging
from collections.abc import Callable

from robot.control.loop import ControlLoop
from robot.control.operator import Question, Signal
from robot.errors import LinkFault, StopReason
from robot.step import Step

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
    Question.OUTCOME: set(_ENDINGS),
}


class Oversight:
    """Serves one episode. `drop_plan` is called whenever the policy loses the arm."""

    def __init__(
        self, loop: ControlLoop, should_stop: Callable[[], bool], drop_plan: Callable[[], None]
    ) -> None:
        self.piloted = loop.pilot_only
        self.pauses = 0
        self._loop = loop
        self._should_stop = should_stop
        self._drop_plan = drop_plan
        self._stopping = False

    def begin(self, seed: int, attended: bool, in_place: bool) -> bool:
        """Get the arm and the scene ready. Returns False if the run was stopped meanwhile."""
        loop = self._loop
        if in_place:
            loop.drive.engage()
        else:
            loop.drive.prepare(seed, not self.piloted, self._stop_asked)
        if self.piloted:
            self._hand_to_pilot()
        if attended and not self._stopping:
            self._stopping = self._await(Question.READY) is Signal.STOP
        return not self._stopping

    def heed(self, outage_s: float) -> StopReason | None:
        """Act on this tick's signal. Returns the reason, if it ends the episode."""
        signal = self._poll()
        if outage_s and not self._loop.backend.simulated and signal not in _ENDINGS:
            signal = self._after_outage(outage_s)
        if signal is Signal.PAUSE:
            signal = self.pause()
        if signal is Signal.TAKE_OVER and self._can_swap():
            self._swap()
            log.info("You have the arm." if self.piloted else "The policy has the arm.")
        return None if signal is None else _ENDINGS.get(signal)

    def show_pilot(self, step: Step) -> None:
        pilot = self._loop.pilot
        if pilot is None or self._loop.pilot_only:
            return
        if pilot.wants_arm(step, self.piloted) != self.piloted:
            self._swap()

    def pause(self) -> Signal:
        self._drop_plan()
        self.pauses += 1
        signal = self._await(Question.PAUSED)
        while signal is Signal.TAKE_OVER and not self._can_swap():  # It must not set the arm going.
            signal = self._await(Question.PAUSED)
        if self.piloted:
            self._hand_to_pilot()
        return signal

    def judge(self, reason: StopReason) -> StopReason:
        """Ask how an episode went that ended without an outcome. A failure keeps its reason."""
        if reason not in (StopReason.TIMEOUT, StopReason.MONITOR):
            return reason
        answer = self._await(Question.OUTCOME)
        return reason if answer is Signal.FAILURE else _ENDINGS[answer]

    def _after_outage(self, outage_s: float) -> Signal:
        """Someone may have reached for an arm that stood still, so it does not start again by itself."""
        news = f"The policy answers again after an outage of {outage_s:.1f} s."
        if not self._loop.operator.present:
            raise LinkFault(f"{news} The arm moves on only at an operator's go-ahead, and there is none.")
        log.warning(news)
        self._loop.operator.explain_pause(news)
        return Signal.PAUSE

    def _await(self, question: Question) -> Signal:
        loop = self._loop
        # A demonstrator needs the arm to tidy the scene, and to bring it to where the episode starts.
        pilot = loop.pilot if loop.pilot_only and question is Question.READY else None
        if pilot is None:
            loop.drive.give_way()
        while self._poll() not in (None, Signal.STOP):  # A key pressed before the question is no answer.
            pass
        loop.operator.ask(question)
        while (signal := self._poll()) not in _ANSWERS[question]:
            if pilot is None:
                loop.drive.idle()
            else:
                observation = loop.drive.sense()
                loop.drive.send(loop.drive.holding if loop.drive.stale else pilot.steer(observation))
        assert signal is not None
        return signal

    def _can_swap(self) -> bool:
        if self._loop.pilot is None:
            log.warning("There is nothing to take over with. Start with teleop=keyboard, or a leader arm.")
        return self._loop.pilot is not None and not self._loop.pilot_only

    def _swap(self) -> None:
        self.piloted = not self.piloted
        self._drop_plan()
        if self.piloted:
            self._hand_to_pilot()

    def _hand_to_pilot(self) -> None:
        assert self._loop.pilot is not None
        self._loop.pilot.take(self._loop.drive.holding)

    def _stop_asked(self) -> bool:
        """During a slow move, pause stops the run too: the arm must not go on when told to wait."""
        if self._poll() is Signal.PAUSE:
            log.info("A pause during the move to the start pose ends the run.")
            self._stopping, self._loop.drive.may_park = True, False
        return self._stopping

    def _poll(self) -> Signal | None:
        signal = self._loop.operator.poll()
        self._stopping |= signal is Signal.STOP or self._should_stop()
        return Signal.STOP if self._stopping else signal
