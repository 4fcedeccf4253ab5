"""Dynamixel protocol 2.0. ROBOTIS's SDK frames, checks and unstuffs the packets."""

import inspect
from collections.abc import Mapping

from dynamixel_sdk import COMM_SUCCESS, Protocol2PacketHandler

from policyloop.hw.servos.bus import Bus, Packet
from policyloop.hw.servos.port import Port
from policyloop.hw.servos.registers import DYNAMIXEL

_ALERT = 0x80
_ERRORS = {1: "a wrong voltage", 4: "overheating", 8: "an encoder fault", 16: "overcurrent", 32: "overload"}


class DynamixelBus(Bus):
    family = DYNAMIXEL
    address_bytes = 2
    ping_bytes = 3

    def __init__(self, port: Port, names: Mapping[int, str]) -> None:
        super().__init__(port, names)
        self._sdk = Protocol2PacketHandler()
        # Releases after 3.7.31 ask whether the reply is to a fast read.
        self._not_fast = [False] * (len(inspect.signature(self._sdk.rxPacket).parameters) - 1)

    def complaints(self, id: int, error: int) -> list[str]:
        if not error & _ALERT:
            return []
        reading = self.read(["hardware_error"], [id], timeout_s=0.01, attempts=2).get(id)
        bits = reading.values[0] if reading else 0
        return [words for bit, words in _ERRORS.items() if bits & bit] or ["a hardware error"]

    def _send(self, id: int, instruction: int, parameters: bytes) -> None:
        length = self._numbers(len(parameters) + 3)
        self._sdk.txPacket(_SdkPort(self.port), [0, 0, 0, 0, id, *length, instruction, *parameters, 0, 0])

    def _receive(self, size: int) -> Packet | None:
        port = _SdkPort(self.port)
        while not port.dry:
            packet, result = self._sdk.rxPacket(port, *self._not_fast)
            if result == COMM_SUCCESS and packet[5] + 256 * packet[6] == size + 4:
                return Packet(packet[4], packet[8], bytes(packet[9 : 9 + size]))
        return None


class _SdkPort:
    """Our port as the SDK expects one. Its own has no lock, and polls without a pause while it waits."""

    def __init__(self, port: Port) -> None:
        self._port = port
        self.is_using = False
        self.dry = False

    def clearPort(self) -> None:
        """The bus decides when to discard, since a retry must keep the replies that are on their way."""

    def writePort(self, packet: list[int]) -> int:
        self._port.send(bytes(packet))
        return len(packet)

    def readPort(self, length: int) -> bytes:
        received, length = self._port.received, max(length, 0)
        while len(received) < length and not self.dry:
            self.dry = not self._port.fill()
        data = bytes(received[:length])
        del received[:length]
        return data

    def isPacketTimeout(self) -> bool:
        return self.dry
