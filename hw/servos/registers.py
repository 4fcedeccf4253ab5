"""The control tables of Feetech STS and Dynamixel X servos, under names that both share."""

import math
from dataclasses import dataclass

TURN = 4096
"""Encoder ticks in one turn."""
RAD_PER_TICK = 2 * math.pi / TURN


@dataclass(frozen=True)
class Register:
    address: int
    size: int = 1
    signed: bool = False
    """Two's complement."""
    sign_bit: int | None = None
    """Set in a negative value, whose magnitude is in the bits below."""
    flag: int | None = None
    """The value, 0 or 1, is this one bit."""
    needs_rest: bool = False
    """It may change only while torque is off."""
    choices: tuple[int, ...] | None = None

    @property
    def values(self) -> range | tuple[int, ...]:
        if self.sign_bit is not None:
            return range(1 - 2**self.sign_bit, 2**self.sign_bit)
        span = 2 if self.flag is not None else 2 ** (8 * self.size)
        return self.choices or (range(-span // 2, span // 2) if self.signed else range(span))

    def decode(self, data: bytes) -> int:
        raw = int.from_bytes(data, "little", signed=self.signed)
        if self.flag is not None:
            return raw >> self.flag & 1
        if self.sign_bit is not None and raw >> self.sign_bit & 1:
            return -(raw % (1 << self.sign_bit))
        return raw

    def encode(self, value: int, others: int = 0) -> bytes:
        """`others` is the present byte, of which a flag changes one bit."""
        if self.flag is not None:
            value = others & ~(1 << self.flag) | value << self.flag
        elif self.sign_bit is not None and value < 0:
            value = -value | 1 << self.sign_bit
        return value.to_bytes(self.size, "little", signed=self.signed)


@dataclass(frozen=True)
class Family:
    """What all servos on one kind of bus have in common."""

    models: dict[str, int]
    own: dict[str, Register]
    """The registers that the driver manages."""
    settings: dict[str, Register]
    """Those that an arm's description may set, in the order in which they are written."""
    defaults: dict[str, int]
    offset_sign: int
    """A servo reports its encoder plus this times its homing offset."""
    volatile: tuple[str, ...]
    """Registers near the position that an engaged servo has set, and that a restart clears."""
    baud_codes: dict[int, int]
    """What the register `baud_rate` holds for each rate, the commonest first."""

    def __getitem__(self, name: str) -> Register:
        return self.own.get(name) or self.settings[name]


FEETECH = Family(
    models={"sts3215": 777, "sts3250": 2825},
    own={
        "firmware_major": Register(0),
        "firmware_minor": Register(1),
        "model": Register(3, 2),
        "servo_id": Register(5),
        "baud_rate": Register(6),
        "range_min": Register(9, 2),
        "range_max": Register(11, 2),
        "homing_offset": Register(31, 2, sign_bit=11, needs_rest=True),
        "torque": Register(40),
        "goal": Register(42, 2, sign_bit=15),
        "lock": Register(55),
        "position": Register(56, 2, sign_bit=15),
        "temperature": Register(63),
    },
    settings={
        "operating_mode": Register(33, needs_rest=True, choices=(0,)),
        "multi_turn": Register(18, flag=4, needs_rest=True, choices=(0,)),
        "return_delay": Register(7),
        "max_torque": Register(16, 2),
        "p_gain": Register(21),
        "d_gain": Register(22),
        "i_gain": Register(23),
        "protection_current": Register(28, 2),
        "overload_torque": Register(36),
        "acceleration_limit": Register(85),
        "acceleration": Register(41),
        "torque_limit": Register(48, 2),
    },
    defaults={"operating_mode": 0, "multi_turn": 0, "return_delay": 0},
    offset_sign=-1,
    # The second shows a restart even if a goal has already turned the torque on again.
    volatile=("torque", "acceleration"),
    baud_codes={1_000_000: 0, 115_200: 4, 500_000: 1, 250_000: 2, 128_000: 3},
)

DYNAMIXEL = Family(
    models={
        "xc330-t288": 1220,
        "xc430-w150": 1070,
        "xh540-w150": 1110,
        "xl330-m077": 1190,
        "xl330-m288": 1200,
        "xl430-w250": 1060,
        "xm430-w350": 1020,
        "xm540-w270": 1120,
    },
    own={
        "model": Register(0, 2),
        "servo_id": Register(7, needs_rest=True),
        "baud_rate": Register(8, needs_rest=True),
        "drive_mode": Register(10, needs_rest=True),
        "homing_offset": Register(20, 4, signed=True, needs_rest=True),
        "range_max": Register(48, 4, needs_rest=True),
        "range_min": Register(52, 4, needs_rest=True),
        "torque": Register(64),
        "hardware_error": Register(70),
        "watchdog": Register(98, signed=True),
        "goal": Register(116, 4, signed=True),
        "position": Register(132, 4, signed=True),
        "temperature": Register(146),
    },
    settings={
        # First, because a change of mode resets the gains and the goal current.
        "operating_mode": Register(11, needs_rest=True, choices=(3, 4, 5)),
        "return_delay": Register(9, needs_rest=True),
        "current_limit": Register(38, 2, needs_rest=True),
        "d_gain": Register(80, 2),
        "i_gain": Register(82, 2),
        "p_gain": Register(84, 2),
        "goal_current": Register(102, 2),
        "profile_acceleration": Register(108, 4),
        "profile_velocity": Register(112, 4),
    },
    # Mode 3 ignores a homing offset of more than a quarter turn.
    defaults={"operating_mode": 4, "return_delay": 0},
    offset_sign=1,
    volatile=("watchdog",),
    baud_codes={57_600: 1, 1_000_000: 3, 115_200: 2, 9_600: 0, 2_000_000: 4, 3_000_000: 5},
)

FAMILIES = {"feetech": FEETECH, "dynamixel": DYNAMIXEL}
