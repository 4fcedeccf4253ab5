"""Feetech's packets: FF FF, id, length, instruction or error, data, checksum."""

import re

from policyloop.hw.servos.bus import Bus, Packet
from policyloop.hw.servos.registers import FEETECH

_ERRORS = {1: "a wrong voltage", 2: "an encoder fault", 4: "overheating", 8: "overcurrent", 32: "overload"}
_EEPROM_END = 40


class FeetechBus(Bus):
    family = FEETECH
    address_bytes = 1
    ping_bytes = 0

    def complaints(self, id: int, error: int) -> list[str]:
        return [_ERRORS.get(1 << n, f"error bit {n}") for n in range(8) if error >> n & 1]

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
