"""Playing rows ahead of their tick, for an arm that obeys late (latency matching, UMI, arXiv 2402.10329)."""

from msgspec.structs import replace

from robot.errors import ConfigError
from robot.spec import PolicySpec

_KEEP_THEIR_OWN_TIME = ("future_state", "stream")


def shortened(policy: PolicySpec, lead: int) -> PolicySpec:
    """What a strategy has left to work with, when the first `lead` rows of every chunk are already spent."""
    if not lead:
        return policy
    if lead >= policy.chunk_rows:
        raise ConfigError(
            f"motion.action_latency_ms is {lead} ticks, and a chunk has only {policy.chunk_rows} rows."
        )
    room = None if policy.max_delay is None else policy.max_delay - lead
    usable = room is None or room > 0
    return replace(
        policy,
        chunk_rows=policy.chunk_rows - lead,
        max_delay=room if usable else None,
        methods=tuple(method for method in policy.methods if usable and method not in _KEEP_THEIR_OWN_TIME),
    )
