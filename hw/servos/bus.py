"""Reading and writing servos' registers. A protocol adds only the framing of its packets."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from policyloop.hw.servos.port import Port
from policyloop.hw.servos.registers import Family
from policyloop.robot.errors import BackendFault

PING, WRITE, SYNC_READ, SYNC_WRITE = 0x01, 0x03, 0x82, 0x83
BROADCAST = 0xFE
_SPARE_BYTES = 15
# Outside the control loop there is time to wait for a busy computer.
_PATIENT_S, _PATIENT_ATTEMPTS = 0.1, 8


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
    def complaints(self, id: int, error: int) -> list[str]:
        """In words, what the error byte of a servo's reply says about its health."""

    @abstractmethod
    def _send(self, id: int, instruction: int, parameters: bytes) -> None: ...

    @abstractmethod
    def _receive(self, size: int) -> Packet | None:
        """The next intact reply with `size` bytes of data, or None once the port's time is up."""

    def ping(self, id: int) -> bool:
        return any(self._ask(id, PING, b"", self.ping_bytes) for _ in range(_PATIENT_ATTEMPTS))

    def read(
        self,
        names: Sequence[str],
        ids: Sequence[int],
        timeout_s: float = _PATIENT_S,
        attempts: int = _PATIENT_ATTEMPTS,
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
            if not (found := self._read_span(register.address, 1, [id], _PATIENT_S, _PATIENT_ATTEMPTS)):
                raise BackendFault(self.explain_silence([id]))
            others = found[0].data[0]
        for _ in range(3):
            self._ask(id, WRITE, self._numbers(register.address) + register.encode(value, others), 0)
            if (kept := self.get(name, [id])[id]) == value:
                return
        raise BackendFault(f"{self.label([id])} refused {name} = {value}, and kept {kept}.")

    def broadcast(self, name: str, values: Mapping[int, int]) -> None:
        """Write one register of several servos at once. None answers, so none can hold the others up."""
        register = self.family[name]
        rows = b"".join(bytes([id]) + register.encode(value) for id, value in values.items())
        self._send(BROADCAST, SYNC_WRITE, self._numbers(register.address, register.size) + rows)

    def label(self, ids: Iterable[int]) -> str:
        return ", ".join(f"{self.names[id]} (id {id})" for id in ids)

    def explain_silence(self, ids: Sequence[int]) -> str:
        if len(ids) == len(self.ids):
            return (
                f"No servo on {self.port.path} answers. Check the arm's power supply, the cable to the first "
                "servo, and that this is the right port and kind of arm."
            )
        return (
            f"No answer from {self.label(ids)} on {self.port.path}. Likely causes: a loose cable before "
            f"{self.names[ids[0]]}, a weak power supply, or an overload that shut the servo down."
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
        self.port.listen(_PATIENT_S)
        return any(packet.id == id for packet in iter(lambda: self._receive(size), None))

    def _numbers(self, *numbers: int) -> bytes:
        return b"".join(number.to_bytes(self.address_bytes, "little") for number in numbers)
