"""The person at the robot, as the loop sees them."""

from enum import StrEnum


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
    OUTCOME = "outcome"


class Operator:
    """The base class is used when no operator is present."""

    present: bool = False
    milestone: int = 0
    """The last one marked in this episode, counted from 1."""

    def poll(self) -> Signal | None:
        """The oldest signal not yet heard. It never waits."""
        return None

    def ask(self, question: Question) -> None:
        """Show that an answer is awaited."""

    def explain_pause(self, cause: str) -> None:
        """Show why the loop is about to pause unasked. The log has it too."""
