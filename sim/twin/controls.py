"""What can be done to a running twin from outside: its faults, and a hand on its joints."""

from collections.abc import Callable, Sequence

from policyloop.robot.errors import ConfigError, unknown_name
from policyloop.robot.spec import names
from policyloop.sim.twin.bus import Bus
from policyloop.sim.twin.feed import Feed

_USAGE = {
    "drop": "CHANCE",
    "corrupt": "CHANCE",
    "silence": "JOINT",
    "overload": "JOINT",
    "overheat": "JOINT",
    "brown_out": "JOINT",
    "old_firmware": "JOINT",
    "freeze": "CAMERA",
    "unplug": "",
    "mend": "",
    "power_cycle": "",
    "move": "JOINT|all POSITION|low|middle|high",
    "let_go": "",
}
_PLACES = {"low": 0.0, "middle": 0.5, "high": 1.0}


class Controls:
    """Each method takes effect before it returns, and may be called from any thread."""

    usage = tuple(f"{name} {words}".strip() for name, words in _USAGE.items())
    _bus: Bus
    _feed: Feed

    def parse(self, line: str) -> Callable[[], None]:
        """Check a line such as "silence elbow_flex", and give the call that carries it out."""
        name, *words = line.split()
        if name not in _USAGE:
            raise unknown_name("command", name, _USAGE)
        kinds = _USAGE[name].split()
        if len(words) != len(kinds):
            raise ConfigError(f"Write it as: {name} {_USAGE[name]}".strip())
        for kind, word in zip(kinds, words, strict=True):
            self._check(kind, word)
        return lambda: getattr(self, name)(*words)

    def drop(self, chance: float) -> None:
        """Lose each servo's reply with this chance."""
        self._bus.chances["drop"] = _chance(chance)

    def corrupt(self, chance: float) -> None:
        """Flip one bit of each servo's reply with this chance."""
        self._bus.chances["corrupt"] = _chance(chance)

    def silence(self, joint: str) -> None:
        """The servo neither hears nor answers, and holds its last goal."""
        self._trouble(joint, "silence")

    def overload(self, joint: str) -> None:
        self._trouble(joint, "overload")

    def overheat(self, joint: str) -> None:
        self._trouble(joint, "overheat")

    def brown_out(self, joint: str) -> None:
        """The servo restarts, and so wakes without torque."""
        self._check("JOINT", joint)
        with self._bus.now():
            self._bus.servos[joint].restart()

    def old_firmware(self, joint: str) -> None:
        """A Feetech servo reports version 3.9, where the others have 3.10. `mend` does not update it."""
        self._check("JOINT", joint)
        with self._bus.now():
            servo = self._bus.servos[joint]
            if "firmware_minor" not in servo.TABLE:
                raise ConfigError("old_firmware needs an arm of Feetech servos, such as so101.")
            servo.flash("firmware_minor", 9)

    def freeze(self, camera: str) -> None:
        """The camera's picture and its time stop changing."""
        self._check("CAMERA", camera)
        self._feed.frozen.add(camera)

    def unplug(self) -> None:
        """Pull the USB cable: the port vanishes, and the servos keep their power."""
        self._bus.unplug()

    def mend(self) -> None:
        """End every fault, and plug the cable back in."""
        with self._bus.now():
            self._bus.chances.update(drop=0.0, corrupt=0.0)
            self._feed.frozen.clear()
            for servo in self._bus.servos.values():
                servo.troubles.clear()
            self._bus.port.plug()

    def power_cycle(self) -> None:
        with self._bus.now():
            for servo in self._bus.servos.values():
                servo.restart()

    def move(self, joint: str, position: float | str) -> None:
        """Carry a joint without torque to `position` (radians, or the gripper's opening), within its range.

        The hand then holds the whole arm still, until `let_go` or until the torque comes on.
        """
        self._check("JOINT|all", joint)
        with self._bus.now():
            pose = self._bus.world.joints
            for index, channel in enumerate(self._bus.world.spec.state):
                if joint not in (channel.name, "all"):
                    continue
                if self._bus.servos[channel.name]["torque_enable"]:
                    raise ConfigError(f"{channel.name} has its torque on, so a hand cannot move it.")
                assert channel.low is not None and channel.high is not None
                pose[index] = _within(position, channel.low, channel.high)
            self._bus.world.hold(pose)

    def let_go(self) -> None:
        with self._bus.now():
            self._bus.world.let_go()

    def _trouble(self, joint: str, trouble: str) -> None:
        self._check("JOINT", joint)
        with self._bus.now():
            self._bus.servos[joint].troubles.add(trouble)

    def _check(self, kind: str, word: str) -> None:
        joints = list(self._bus.servos)
        choices: dict[str, Sequence[str]] = {"JOINT": joints, "JOINT|all": [*joints, "all"]}
        choices["CAMERA"] = names(self._feed.cameras)
        if word not in choices.get(kind, [word]):
            raise unknown_name(kind.partition("|")[0].lower(), word, choices[kind])


def _chance(value: float | str) -> float:
    return _number(value, 0.0, 1.0, "A chance is a number from 0 to 1")


def _within(position: float | str, low: float, high: float) -> float:
    if position in _PLACES:
        return low + _PLACES[str(position)] * (high - low)
    return min(max(_number(position, -1e6, 1e6, "A position is a number, low, middle or high"), low), high)


def _number(value: float | str, low: float, high: float, rule: str) -> float:
    try:
        if low <= float(value) <= high:
            return float(value)
    except ValueError:
        pass
    raise ConfigError(f"{rule}, not '{value}'.")
