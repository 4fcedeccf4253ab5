"""A Piper's CAN frames, behind an slcan adapter on a pseudo-terminal."""

import math
import os
import select
import struct
import threading
import time
import tty

_RAD = math.pi / 180_000


class PiperArm:
    def __init__(self):
        self._port, self._far_end = os.openpty()
        tty.setraw(self._far_end)
        os.set_blocking(self._port, False)
        self.path = os.ttyname(self._far_end)
        self._joints, self._goal = [5000, 60000, -50000, 1000, 20000, -3000], [90000, 0, 0, 0, 0, 0]
        """It has an old goal, as a real one may."""
        self.goals, self.frames = [], []
        self.grip_um, self.status, self.mode = 30000, 0, 0
        self.withheld = None
        self.is_enabled = self.is_silent = False
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def pose(self):
        return [joint * _RAD for joint in self._joints]

    def fail(self):
        self.status = 7

    def close(self):
        self._stop.set()
        self._thread.join()
        os.close(self._port)
        os.close(self._far_end)

    def _run(self):
        heard, due_s = b"", 0.0
        while not self._stop.is_set():
            if select.select([self._port], [], [], 0.005)[0]:
                *lines, heard = (heard + os.read(self._port, 4096)).split(b"\r")
                for line in lines:
                    if line.startswith(b"t") and not self.is_silent:
                        self._obey(int(line[1:4], 16), bytes.fromhex(line[5:].decode()))
            if time.monotonic() > due_s and not self.is_silent:
                due_s = time.monotonic() + 0.02
                self._report()

    def _obey(self, identifier, data):
        self.frames.append((identifier, data))
        if 0x155 <= identifier <= 0x157:
            first = 2 * (identifier - 0x155)
            self._goal[first : first + 2] = struct.unpack(">2i", data)
        elif identifier == 0x159 and data[6] & 1:
            self.grip_um = struct.unpack_from(">i", data)[0]
        elif identifier == 0x471:
            self.is_enabled = data[1] == 2
        elif identifier == 0x151:
            self.mode = data[0]
        if self.is_enabled and self.mode == 1 and identifier in (0x151, 0x157, 0x471):
            self.goals.append([joint * _RAD for joint in self._goal])
            self._joints = self._joints if self.status else list(self._goal)

    def _report(self):
        frames = {0x2A1: bytes([self.mode, self.status, 1, 0, 0, 0, 0, 0])}
        frames |= {
            0x2A5 + pair: struct.pack(">2i", *self._joints[2 * pair : 2 * pair + 2]) for pair in range(3)
        }
        frames[0x2A8] = struct.pack(">i4x", self.grip_um)
        frames |= {
            0x261 + motor: bytes([0, 240, 0, 30, 30, 0x40 * self.is_enabled, 0, 0]) for motor in range(6)
        }
        text = "".join(
            f"t{identifier:03X}8{data.hex().upper()}\r"
            for identifier, data in frames.items()
            if identifier != self.withheld
        )
        if self.frames and select.select([], [self._port], [], 0)[1]:  # Not before someone has opened it.
            os.write(self._port, text.encode())
