"""The servo bus: reading and writing registers over a serial port, in Feetech's and Dynamixel's protocols.

`Bus` holds the requests and their retries. A protocol adds only the framing of its packets.
"""

import errno
import inspect
import re
import select
import sys
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import ClassVar, NamedTuple

import serial
from dynamixel_sdk import COMM_SUCCESS, Protocol2PacketHandler

from policyloop.hw.servos.registers import DYNAMIXEL, FEETECH, Family
from policyloop.robot.errors import BackendFault, ConfigError

if sys.platform == "win32":
    _PORT_ERRORS = (OSError,)
else:
    import termios

    _PORT_ERRORS = (OSError, termios.error)

PING, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x03, 0x82, 0x83
BROADCAST = 0xFE
_SPARE_BYTES = 15
_POLL_S = 0.0002
_SCAN_S = 0.9
"""Dynamixels answer a broadcast in turn, with 3 ms for each possible id."""
# Outside the control loop there is time to wait for a busy computer.
_SETUP_TIMEOUT_S, _SETUP_ATTEMPTS = 0.1, 8

_FEETECH_ERRORS = {
    1: "a wrong voltage",
    2: "an encoder fault",
    4: "overheating",
    8: "overcurrent",
    32: "overload",
}
_EEPROM_END = 40

_ALERT = 0x80
_DYNAMIXEL_ERRORS = {
    1: "a wrong voltage",
    4: "overheating",
    8: "an encoder fault",
    16: "overcurrent",
    32: "overload",
}


class Unplugged(BackendFault):
    """The port itself is gone."""


class Port:
    """A serial port that one process holds at a time. Replies collect in `received`."""

    def __init__(self, path: str, baud: int) -> None:
        self.path = path
        self.received = bytearray()
        self._deadline: float | None = None
        try:
            # The lock is on the device and not on its name, so it holds against a symbolic link too.
            self._serial = serial.Serial(path, baud, timeout=0, write_timeout=0, exclusive=True)
        except (*_PORT_ERRORS, ValueError, OverflowError) as error:
            raise ConfigError(_advice(path, error)) from error
        # FTDI adapters otherwise keep replies back for 16 ms. Others have no such mode.
        with suppress(ValueError, NotImplementedError, AttributeError):
            self._serial.set_low_latency_mode(True)

    def send(self, packet: bytes) -> None:
        # A packet that a full buffer refuses is lost like any other, and shows as a missing reply.
        with self._plugged_in(), suppress(serial.SerialTimeoutException):
            self._serial.write(packet)

    def discard(self) -> None:
        self.received.clear()
        with self._plugged_in():
            self._serial.reset_input_buffer()

    def listen(self, timeout_s: float) -> None:
        """Give the calls of `fill` that follow this long, together."""
        self._deadline = time.monotonic() + timeout_s

    def fill(self) -> bool:
        """Wait for more bytes, and say whether any came.

        It looks once more after the deadline, as this process may have been the one that was late.
        """
        if self._deadline is None:
            return False
        left_s = max(self._deadline - time.monotonic(), 0.0)
        with self._plugged_in():
            self.received += (data := self._read(left_s))
        ready = bool(data)
        if not ready or not left_s:
            self._deadline = None
        return ready

    def set_baud(self, baud: int) -> None:
        with self._plugged_in():
            self._serial.baudrate = baud

    def close(self) -> None:
        self._serial.close()

    def _read(self, wait_s: float) -> bytes:
        if sys.platform == "win32":  # It selects only sockets, and changing the timeout resets the adapter.
            deadline_s = time.perf_counter() + wait_s
            while not self._serial.in_waiting and time.perf_counter() < deadline_s:
                time.sleep(_POLL_S)
        elif not select.select([self._serial], [], [], wait_s)[0]:
            return b""
        return bytes(self._serial.read(4096))

    @contextmanager
    def _plugged_in(self) -> Iterator[None]:
        try:
            yield
        except _PORT_ERRORS as error:
            raise Unplugged(
                f"The arm on {self.path} is unplugged and cannot be held. Servos that still have power keep "
                "their last goal. Support the arm, cut its power and check the USB cable."
            ) from error


def _advice(path: str, error: Exception) -> str:
    number = getattr(error, "errno", None)
    if sys.platform == "win32":  # pyserial gives only the text of the system's error.
        kinds = {"PermissionError": errno.EBUSY, "FileNotFoundError": errno.ENOENT}
        number = next((kinds[kind] for kind in kinds if kind in str(error)), None)
    if number in (errno.EAGAIN, errno.EBUSY):
        return f"The port {path} is in use by another program, or by another arm of this one. Stop it first."
    if number == errno.EACCES:
        return (
            f"You may not open {path}. Join the group that owns it, on most Linux systems with "
            "`sudo usermod -aG dialout $USER`, and log in again."
        )
    from serial.tools.list_ports import comports  # Only advice needs it, and it does not load under Wine.

    found = ", ".join(sorted(port.device for port in comports() if port.vid is not None)) or "none"
    problem = f"There is no port {path}" if number == errno.ENOENT else f"{path} is no usable serial port"
    return f"{problem}. USB serial ports here: {found}. Plug the arm in, or start `policyloop twin`."


class Packet(NamedTuple):
    id: int
    error: int
    data: bytes


class Reading(NamedTuple):
    values: tuple[int, ...]
    error: int


class Bus(ABC):
    """The servos on one port. `names` gives the joint of each id."""

    family: ClassVar[Family]
    address_bytes: ClassVar[int]
    ping_bytes: ClassVar[int]

    def __init__(self, port: Port, names: Mapping[int, str]) -> None:
        self.port = port
        self.names = dict(names)
        self.ids = list(names)
        self.retries = 0
        self._overdue: deque[int] = deque(maxlen=_SPARE_BYTES)

    @abstractmethod
    def decode_errors(self, id: int, error: int) -> list[str]:
        """In words, what the error byte of a servo's reply says about its health."""

    @abstractmethod
    def _send(self, id: int, instruction: int, parameters: bytes) -> None: ...

    @abstractmethod
    def _receive(self, size: int) -> Packet | None:
        """The next intact reply with `size` bytes of data, or None once the port's time is up."""

    def ping(self, id: int) -> bool:
        return any(self._ask(id, PING, b"", self.ping_bytes) for _ in range(_SETUP_ATTEMPTS))

    def scan(self) -> list[int]:
        """The ids that answer a ping to all."""
        self.port.discard()
        self._send(BROADCAST, PING, b"")
        self.port.listen(_SCAN_S)
        return sorted({packet.id for packet in iter(lambda: self._receive(self.ping_bytes), None)})

    def read(
        self,
        names: Sequence[str],
        ids: Sequence[int],
        timeout_s: float = _SETUP_TIMEOUT_S,
        attempts: int = _SETUP_ATTEMPTS,
    ) -> dict[int, Reading]:
        """Neighbouring registers of several servos in one request. Silent servos are left out."""
        registers = [self.family[name] for name in names]
        start = min(register.address for register in registers)
        end = max(register.address + register.size for register in registers)
        return {
            id: Reading(tuple(r.decode(data[r.address - start :][: r.size]) for r in registers), error)
            for id, error, data in self._read_span(start, end - start, ids, timeout_s, attempts)
        }

    def get(self, name: str, ids: Sequence[int] | None = None) -> dict[int, int]:
        """One register of these servos, or of all. Each must answer."""
        ids = self.ids if ids is None else ids
        readings = self.read([name], ids)
        if silent := [id for id in ids if id not in readings]:
            raise BackendFault(self.explain_silence(silent))
        return {id: readings[id].values[0] for id in ids}

    def set(self, name: str, id: int, value: int) -> None:
        """Write one register, and read it back."""
        register, others = self.family[name], 0
        if register.flag is not None:
            if not (found := self._read_span(register.address, 1, [id], _SETUP_TIMEOUT_S, _SETUP_ATTEMPTS)):
                raise BackendFault(self.explain_silence([id]))
            others = found[0].data[0]
        for _ in range(3):
            self._ask(id, WRITE, self._numbers(register.address) + register.encode(value, others), 0)
            if (kept := self.get(name, [id])[id]) == value:
                return
        raise BackendFault(f"{self.label([id])} refused {name} = {value}, and kept {kept}.")

    def write(self, name: str, id: int, value: int) -> None:
        """Write one register, and do not check it."""
        self._ask(id, WRITE, self._numbers(self.family[name].address) + self.family[name].encode(value), 0)

    def broadcast(self, name: str, values: Mapping[int, int]) -> None:
        """Write one register of several servos at once. None answers, so none can hold the others up."""
        register = self.family[name]
        entries = b"".join(bytes([id]) + register.encode(value) for id, value in values.items())
        self._send(BROADCAST, SYNC_WRITE, self._numbers(register.address, register.size) + entries)

    def label(self, ids: Iterable[int]) -> str:
        return ", ".join(f"{self.names.get(id, 'a servo')} (id {id})" for id in ids)

    def explain_silence(self, ids: Sequence[int]) -> str:
        if len(ids) == len(self.ids):
            return (
                f"No servo on {self.port.path} answers. Check the arm's power supply, the cable to the first "
                "servo, and that this is the right port and kind of arm. New motors need `policyloop setup`."
            )
        return (
            f"No answer from {self.label(ids)} on {self.port.path}. Likely causes: a loose cable before "
            f"{self.names.get(ids[0], 'it')}, a weak power supply, or an overload that shut the servo down."
        )

    def _read_span(
        self, start: int, size: int, ids: Sequence[int], timeout_s: float, attempts: int
    ) -> list[Packet]:
        # Replies carry no request number. So while some are overdue, later requests ask for a few
        # spare bytes, and a late reply is told by its length.
        spare = next(n for n in range(_SPARE_BYTES + 1) if size + n not in self._overdue)
        before = spare if start >= spare else 0
        self.port.discard()
        self._overdue.append(size + spare)
        missing, found = list(ids), []
        for attempt in range(attempts):
            self.retries += attempt > 0
            self._send(BROADCAST, SYNC_READ, self._numbers(start - before, size + spare) + bytes(missing))
            self.port.listen(timeout_s)
            while missing and (packet := self._receive(size + spare)):
                if packet.id in missing:
                    missing.remove(packet.id)
                    found.append(packet._replace(data=packet.data[before : before + size]))
            if not missing:
                if attempt == 0:  # A port keeps its order, so nothing older can still come.
                    self._overdue.clear()
                break
            # A servo waits for the one before it in the list, so a dead one must go last.
            missing.append(missing.pop(0))
        return found

    def _ask(self, id: int, instruction: int, parameters: bytes, size: int) -> bool:
        self.port.discard()
        self._send(id, instruction, parameters)
        self.port.listen(_SETUP_TIMEOUT_S)
        return any(packet.id == id for packet in iter(lambda: self._receive(size), None))

    def _numbers(self, *numbers: int) -> bytes:
        return b"".join(number.to_bytes(self.address_bytes, "little") for number in numbers)


class FeetechBus(Bus):
    """A packet is FF FF, id, length, instruction or error, data, checksum."""

    family = FEETECH
    address_bytes = 1
    ping_bytes = 0

    def decode_errors(self, id: int, error: int) -> list[str]:
        return [_FEETECH_ERRORS.get(1 << n, f"error bit {n}") for n in range(8) if error >> n & 1]

    def set(self, name: str, id: int, value: int) -> None:
        if self.family[name].address >= _EEPROM_END:
            super().set(name, id, value)
            return
        super().set("lock", id, 0)  # A locked servo forgets the value when its power goes.
        try:
            super().set(name, id, value)
        finally:
            super().set("lock", id, 1)

    def _send(self, id: int, instruction: int, parameters: bytes) -> None:
        body = bytes([id, len(parameters) + 2, instruction]) + parameters
        self.port.send(b"\xff\xff" + body + bytes([_checksum(body)]))

    def _receive(self, size: int) -> Packet | None:
        header = re.compile(rb"\xff\xff[^\xfe\xff]" + re.escape(bytes([size + 2])))
        received = self.port.received
        while True:
            match = header.search(received)
            if match and len(frame := bytes(received[match.start() :][: size + 6])) == size + 6:
                # A cut reply that runs into the next one would pass the checksum once in 256 times.
                intact = frame[-1] == _checksum(frame[2:-1]) and not header.search(frame, 1)
                del received[: match.start() + (len(frame) if intact else 1)]
                if intact:
                    return Packet(frame[2], frame[4], frame[5:-1])
            elif not self.port.fill():
                return None


def _checksum(body: bytes) -> int:
    return ~sum(body) & 0xFF


class DynamixelBus(Bus):
    """Dynamixel protocol 2.0. ROBOTIS's SDK frames, checks and unstuffs the packets."""

    family = DYNAMIXEL
    address_bytes = 2
    ping_bytes = 3

    def __init__(self, port: Port, names: Mapping[int, str]) -> None:
        super().__init__(port, names)
        self._sdk = Protocol2PacketHandler()
        # Releases after 3.7.31 ask whether the reply is to a fast read.
        self._not_fast = [False] * (len(inspect.signature(self._sdk.rxPacket).parameters) - 1)

    def decode_errors(self, id: int, error: int) -> list[str]:
        if not error & _ALERT:
            return []
        reading = self.read(["hardware_error"], [id], timeout_s=0.01, attempts=2).get(id)
        bits = reading.values[0] if reading else 0
        return [words for bit, words in _DYNAMIXEL_ERRORS.items() if bits & bit] or ["a hardware error"]

    def _send(self, id: int, instruction: int, parameters: bytes) -> None:
        length = self._numbers(len(parameters) + 3)
        self._sdk.txPacket(_SdkPort(self.port), [0, 0, 0, 0, id, *length, instruction, *parameters, 0, 0])

    def _receive(self, size: int) -> Packet | None:
        port = _SdkPort(self.port)
        while not port.timed_out:
            packet, result = self._sdk.rxPacket(port, *self._not_fast)
            if result == COMM_SUCCESS and packet[5] + 256 * packet[6] == size + 4:
                return Packet(packet[4], packet[8], bytes(packet[9 : 9 + size]))
        return None


class _SdkPort:
    """Our port as the SDK expects one. Its own has no lock, and polls without a pause while it waits."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self.is_using = False
        self.timed_out = False

    def clearPort(self) -> None:
        """The bus decides when to discard, since a retry must keep the replies that are on their way."""

    def writePort(self, packet: list[int]) -> int:
        self._port.send(bytes(packet))
        return len(packet)

    def readPort(self, length: int) -> bytes:
        received, length = self._port.received, max(length, 0)
        while len(received) < length and not self.timed_out:
            self.timed_out = not self._port.fill()
        data = bytes(received[:length])
        del received[:length]
        return data

    def isPacketTimeout(self) -> bool:
        return self.timed_out
