"""Real-time chunking (arXiv 2506.07339): guide a flow policy to agree with the rest of the old chunk."""

from typing import Literal, get_args

from policyloop.robot.control.strategies.base import RequestOptions, SchedulerState, Strategy, StrategyContext
from policyloop.robot.errors import unknown_name
from policyloop.robot.spec import require_positive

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
    def fits(cls, outlook: StrategyContext) -> bool:
        """Guidance needs no training, so the policy's `max_delay` does not bound it."""
        return cls.method in outlook.policy.methods

    def ask(self, progress: SchedulerState) -> RequestOptions | None:
        if not progress.is_due:
            return None
        if not progress.timeline:
            return RequestOptions()
        return RequestOptions(
            method=self.method,
            committed=progress.timeline.upcoming(),
            delay=min(progress.delay.likely, len(progress.timeline)),
            options={"mask": self._mask, "jacobian": self._jacobian, "max_weight": self._max_weight},
        )
