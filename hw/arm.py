"""What all physical backends share."""

from collections.abc import Mapping

from hw.surroundings import Surroundings
from robot.backend import Backend


class Arm(Backend):
    """A backend that leaves its cameras, and a twin's task, to `surroundings`.

    A subclass's `observe` returns `self.surroundings.observe(state, capture_ns)`. Where it overrides
    `counts` or `close`, it also calls the ones here.
    """

    def __init__(self, surroundings: Surroundings, details: Mapping[str, str] | None = None) -> None:
        self.surroundings = surroundings
        self.unattended = surroundings.unattended
        self.instruction = surroundings.instruction
        self.max_ticks = surroundings.max_ticks
        self.details = {**(details or {}), **surroundings.details}

    def reset(self, seed: int) -> None:
        self.surroundings.reset(seed)

    def counts(self) -> Mapping[str, int]:
        return self.surroundings.counts()

    def close(self) -> None:
        self.surroundings.close()
