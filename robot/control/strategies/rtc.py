"""Real-time chunking (arXiv 2506.07339): guide a flow policy to agree with the rest of the old chunk."""

from typing import Literal, get_args

from robot.control.strategies.base import Order, Outlook, Progress, Strategy
from robot.errors import unknown_name
from robot.spec import require_positive

Mask = Literal["exp", "linear", "ones", "zeros"]
Jacobian = Literal["identity", "full"]


class Rtc(Strategy):
    name = method = "rtc"

    def __init__(self, mask: Mask = "exp", jacobian: Jacobian = "identity", max_weight: float = 4.0) -> None:
        for key, value, kind in (("mask", mask, Mask), ("jacobian", jacobian, Jacobian)):
            if value not in get_args(kind):
                raise unknown_name(key, value, get_args(kind))
        require_positive("strategy.max_weight", max_weight)
        self._mask, self._jacobian, self._max_weight = mask, jacobian, max_weight

    @classmethod
    def fits(cls, outlook: Outlook) -> bool:
        """Guidance needs no training, so the policy's `max_delay` does not bound it."""
        return cls.method in outlook.policy.methods

    def ask(self, progress: Progress) -> Order | None:
        if not progress.is_due:
            return None
        if not progress.timeline:
            return Order()
        return Order(
            method=self.method,
            committed=progress.timeline.upcoming(),
            delay=min(progress.delay.likely, len(progress.timeline)),
            options={"mask": self._mask, "jacobian": self._jacobian, "max_weight": self._max_weight},
        )
