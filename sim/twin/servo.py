"""What the servos of both makers have in common: a table of registers that drives one joint."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple

from policyloop.sim.twin.physics import LiveWorld

TICKS_PER_TURN = 4096
TICKS_PER_RAD = TICKS_PER_TURN / math.tau
ROOM_CELSIUS = 31
OVERHEATED_CELSIUS = 82


class Register(NamedTuple):
    address: int
    size: int
    default: int = 0
    writable: bool = True
    sign_bit: int | None = None


class Sweep(NamedTuple):
    """One joint's entry in a LeRobot calibration file."""

    id: int
    drive_mode: int
    homing_offset: int
    range_min: int
    range_max: int


class Event(NamedTuple):
    """A goal that a servo accepted, in ticks, or its torque turning on (1) or off (0)."""

    joint: str
    register: str
    value: int


class Servo(ABC):
    """A calibrated servo on one joint of `world`. Index it by a register's name to get or set the value."""

    TABLE: ClassVar[Mapping[str, Register]]
    """The registers, with their values at power-up on an arm that has been set up.

    The goal is stale on purpose: an arm lunges if it is given torque before a goal.
    """
    FACTORY: ClassVar[dict[str, int]] = {}
    """Where a new servo of this maker differs from those."""
    EEPROM_BYTES: ClassVar[int]
    OFFSET_SIGN: ClassVar[int]
    """How the homing offset enters the position that is reported."""

    def __init__(
        self, world: LiveWorld, joint: int, model: int, sweep: Sweep, log: Callable[[Event], None]
    ) -> None:
        self.name = world.spec.state[joint].name
        self.faults: set[str] = set()
        """Any of "silence", "overload" and "overheat"."""
        self._world, self._joint, self._log = world, joint, log
        middle = (sweep.range_min + sweep.range_max) / 2 - self.OFFSET_SIGN * sweep.homing_offset
        self._encoder_at_zero = middle - float(world.ranges_rad[joint].mean()) * TICKS_PER_RAD
        self._memory = bytearray(256)
        self._load_defaults(0)
        self["model"], self["id"], self["homing_offset"] = model, sweep.id, sweep.homing_offset
        self["min_position"], self["max_position"] = sweep.range_min, sweep.range_max
        self._stored = self._memory[: self.EEPROM_BYTES]

    @classmethod
    @abstractmethod
    def respond(cls, received: bytearray, servos: Sequence["Servo"]) -> Iterator[bytes]:
        """Take each whole request off the front of `received`, carry it out, and give the replies."""

    @abstractmethod
    def write(self, address: int, data: bytes) -> int:
        """Carry out a write from the bus. The result is the protocol's error number, or 0."""

    @property
    @abstractmethod
    def error_bits(self) -> int:
        """What every reply says about the servo's health."""

    def __getitem__(self, name: str) -> int:
        register = self.TABLE[name]
        return self._decode(register, self._memory[register.address : register.address + register.size])

    def __setitem__(self, name: str, value: int) -> None:
        register = self.TABLE[name]
        self._memory[register.address : register.address + register.size] = self._encode(register, value)

    def read(self, address: int, count: int) -> bytes:
        self.sense()
        return bytes(self._memory[address : address + count]).ljust(count, b"\0")

    def sense(self) -> None:
        """Bring the registers that measure something up to date."""
        self["temperature"] = OVERHEATED_CELSIUS if "overheat" in self.faults else ROOM_CELSIUS
        effort = 1.0 if "overload" in self.faults else self._world.effort(self._joint)
        self._show(self._position(), self._world.speed_rad_s(self._joint) * TICKS_PER_RAD, effort)

    def protect(self) -> None:  # noqa: B027 - optional hook
        """Do what the firmware does of its own accord, as time passes."""

    def restart(self) -> None:
        """Lose power and get it back. Only what was stored in EEPROM remains."""
        self._set_torque(0)
        self._memory[: self.EEPROM_BYTES] = self._stored
        self._load_defaults(self.EEPROM_BYTES)

    def flash(self, name: str, value: int) -> None:
        """Change a register in EEPROM for good, as the maker's tool does."""
        self[name] = value
        start, size = self.TABLE[name][:2]
        self._stored[start : start + size] = self._memory[start : start + size]

    def reset_to_factory(self) -> None:
        new = {"id": 1, "homing_offset": 0, "min_position": 0, "max_position": TICKS_PER_TURN - 1}
        for name, value in (new | self.FACTORY).items():
            self.flash(name, value)

    @property
    def is_slow(self) -> bool:
        """Whether it hears only at 57600 baud. No other rate matters to a twin."""
        return self["baud_rate"] == self.FACTORY.get("baud_rate")

    def drive_motor(self) -> None:
        """Make the motor do what the registers say."""
        goal = self._goal() if self["torque_enable"] else None
        angle = self._world.angle_rad(self._joint)
        target = None if goal is None else angle + (goal - self._position()) / TICKS_PER_RAD
        self._world.drive(self._joint, target)

    @abstractmethod
    def _goal(self) -> int | None:
        """The tick to go to, or None in a mode that does not control the position."""

    @abstractmethod
    def _show(self, ticks: float, ticks_per_s: float, effort: float) -> None: ...

    @abstractmethod
    def _encode(self, register: Register, value: int) -> bytes: ...

    @abstractmethod
    def _decode(self, register: Register, data: bytes | bytearray) -> int: ...

    def _position(self) -> float:
        encoder = self._encoder_at_zero + self._world.angle_rad(self._joint) * TICKS_PER_RAD
        return encoder + self.OFFSET_SIGN * self["homing_offset"]

    def _set_torque(self, on: int) -> None:
        if on != self["torque_enable"]:
            self["torque_enable"] = on
            self._note("torque_enable")
        self.drive_motor()

    def _note(self, register: str) -> None:
        self._log(Event(self.name, register, self[register]))

    def _written(self, address: int, data: bytes) -> dict[str, int]:
        """The value that a write would give to each register that it touches."""
        end = address + len(data)
        after = self._memory[:address] + data + self._memory[end:]
        return {
            name: self._decode(register, after[register.address : register.address + register.size])
            for name, register in self.TABLE.items()
            if register.address < end and address < register.address + register.size
        }

    def _load_defaults(self, start: int) -> None:
        for name, register in self.TABLE.items():
            if register.address >= start:
                self[name] = register.default
