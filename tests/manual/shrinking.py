"""The keys that are appended to a command to make it small."""

from dataclasses import dataclass

from policyloop.robot.config.compose import is_given

_PLAYING = ("demo", "run", "eval", "collect", "study")
_PATIENT = (
    "link.connect_timeout_s=60",
    "link.request_timeout_s=60",
    "safety.stale_after_ms=60000",
    "safety.outage_after_s=60",
)
_BRIEF_TICKS = 12
_ALARM_RATE = 0.5
"""One held-out episode is enough for this."""


@dataclass(frozen=True)
class Size:
    episodes: int
    max_ticks: int | None
    """In simulation. None lets episodes succeed, which filters and monitors need."""
    steps: int


TINY = Size(episodes=2, max_ticks=_BRIEF_TICKS, steps=1)
SMALL = Size(episodes=3, max_ticks=None, steps=20)


def smaller(name, config, size):
    if name == "train":
        return [*(f"steps.{stage}={size.steps}" for stage in config.steps), f"false_alarm_rate={_ALARM_RATE}"]
    keys = _patience(config) if "link" in config else []
    if name == "tune":
        keys += ["episodes=16", f"max_ticks={_BRIEF_TICKS}"]
    if name == "teleoperate":
        keys.append(f"max_ticks={_BRIEF_TICKS}")
    if name == "collect":
        keys.append("countdown_s=0.2")
    if name == "refine":
        keys.append("ppo.ticks=20")
    if name in _PLAYING:
        keys += _fewer_episodes(config, size)
    if name == "study":
        keys += _smaller_study(config, size)
    if (config.get("monitor") or {}).get("path"):
        keys.append(f"monitor.false_alarm_rate={_ALARM_RATE}")
    return keys


def _fewer_episodes(config, size):
    slow = config.clock == "wall" or "port" in config.backend or config.teleop
    # No later command reads a run that has no name, so its episodes need not succeed.
    ticks = _BRIEF_TICKS if slow or config.out is None else size.max_ticks
    keys = [f"episodes={min(config.episodes or 1, size.episodes)}"]
    return keys if ticks is None else [*keys, f"max_ticks={ticks}"]


def _smaller_study(config, size):
    if config.words[0] == "monitor":
        return []
    if config.words[0] == "errors":
        return ["episodes=1", "max_ticks=40", "every=12", "directions=3"]
    training = ["training.demonstrations=2", f"training.steps={size.steps}"]
    return ["episodes=1", *([] if is_given(config, "policy") else training)]


def _patience(config):
    """A busy machine is no fault of the manual's."""
    arms = {"backend": config.backend, "teleop": config.teleop or {}}
    arms |= {f"backend.arms.{side}": arm for side, arm in config.backend.get("arms", {}).items()}
    return [
        *_PATIENT,
        *(f"{key}.reply_timeout_ms=100" for key, arm in arms.items() if "reply_timeout_ms" in arm),
    ]
