"""A UR controller's RTDE, dashboard, script and Robotiq ports, as far as ur_rtde uses them."""

import socket
import struct
import threading
import time
from contextlib import suppress

ADDRESS = "127.0.0.2"
_STOPPED, _PLAYING, _READY, _DONE = 1, 2, 1, 2
_SERVO_J, _WATCHDOG, _FEED, _END = 11, 35, 99, 255
_FORMATS = {"DOUBLE": "d", "INT32": "i", "UINT32": "I", "UINT64": "Q", "VECTOR6D": "6d"}


def _type_of(name):
    if name in ("actual_q", "actual_TCP_force"):
        return "VECTOR6D"
    if name in ("runtime_state", "safety_status_bits", "robot_status_bits"):
        return "UINT32"
    return "INT32" if "int_register" in name or name.endswith("_mode") else "DOUBLE"


class UrController:
    def __init__(self):
        self.pose = [0.1, -1.5, 1.2, -1.3, -1.5, 0.2]
        self.goals, self.scripts, self.gripper_lines = [], 0, []
        self.runtime_state, self.safety_bits, self.is_silent = _STOPPED, 1, False
        self.gripper = {"POS": 100, "STA": 0, "FLT": 0}
        self._answer, self.has_watchdog, self.is_blocked = 0, False, False
        self._is_open, self._sockets = True, []
        for port, talk in {
            30004: self._rtde,
            29999: self._dashboard,
            30003: self._script,
            63352: self._robotiq,
        }.items():
            self._sockets.append(listener := socket.create_server((ADDRESS, port)))
            _start(self._accept, listener, talk)

    def fail(self):
        self.safety_bits = 0b100

    def close(self):
        self._is_open = False
        for each in self._sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    def _accept(self, listener, talk):
        while True:
            self._sockets.append(peer := listener.accept()[0])
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            _start(talk, peer)

    def _dashboard(self, peer):
        peer.sendall(b"Connected: Universal Robots Dashboard Server\n")
        answers = {
            b"PolyscopeVersion": b"URSoftware 5.11.0.108249 (Jun 2021)",
            b"get serial number": b"20195599999",
        }
        for line in peer.makefile("rb"):
            if line.strip() == b"stop":
                self.runtime_state = _STOPPED
            peer.sendall(answers.get(line.strip(), b"true") + b"\n")

    def _script(self, peer):
        while data := peer.recv(1 << 20):
            if b"def rtde_control" in data:
                self.scripts += 1
                self.runtime_state, self._answer = _PLAYING, _READY

    def _robotiq(self, peer):
        for line in peer.makefile():
            verb, *words = line.split()
            if verb == "GET":
                peer.sendall(f"{words[0]} {self.gripper[words[0]]}\n".encode())
                continue
            self.gripper_lines.append(line.strip())
            values = dict(zip(words[::2], map(int, words[1::2]), strict=True))
            self.gripper["STA"] = 3 * values.get("ACT", self.gripper["STA"] == 3)
            if values.get("GTO") and self.gripper["STA"] == 3:
                self.gripper["POS"] = values["POS"]
            peer.sendall(b"ack")

    def _rtde(self, peer):
        stream, recipes, outputs = peer.makefile("rb"), [], None

        def reply(kind, body):
            peer.sendall(struct.pack(">Hc", 3 + len(body), kind) + body)

        while len(head := stream.read(3)) == 3:
            size, kind = struct.unpack(">Hc", head)
            body = stream.read(size - 3)
            if kind == b"v":
                reply(kind, struct.pack(">4I", 5, 11, 0, 108249))
            elif kind in b"OI":
                names = body[8 * (kind == b"O") :].decode().strip(",").split(",")
                if kind == b"O":
                    outputs = struct.unpack(">d", body[:8])[0], names
                else:
                    recipes.append(names)
                reply(kind, bytes([max(1, len(recipes))]) + ",".join(map(_type_of, names)).encode())
            elif kind == b"U":
                self._obey(body[1:])
            else:
                reply(kind, b"\1")
                if kind == b"S":
                    _start(self._publish, reply, *outputs)

    def _obey(self, body):
        command = struct.unpack_from(">i", body)[0]
        if self.runtime_state != _PLAYING or self.is_silent or command == _FEED:
            return
        if command == _SERVO_J:
            self.goals.append(goal := list(struct.unpack_from(">6d", body, 4)))
            self.pose = goal if self.safety_bits == 1 and not self.is_blocked else self.pose
        elif command == _END:
            self.runtime_state = _STOPPED
        else:
            self.has_watchdog |= command == _WATCHDOG
            self._answer = _DONE if command else _READY

    def _publish(self, reply, rate_hz, names):
        while self._is_open:
            time.sleep(1 / rate_hz)
            if self.is_silent:
                continue
            values = {
                "timestamp": [time.monotonic()],
                "actual_q": self.pose,
                "actual_TCP_force": [1, 2, 3, 4, 5, 6],
                "robot_mode": [7],
                "robot_status_bits": [1 + 2 * (self.runtime_state == _PLAYING)],
                "runtime_state": [self.runtime_state],
                "safety_status_bits": [self.safety_bits],
                "output_int_register_0": [self._answer],
            }
            fields = (struct.pack(f">{_FORMATS[_type_of(name)]}", *values.get(name, [0])) for name in names)
            reply(b"U", b"\1" + b"".join(fields))


def _start(work, *arguments):
    def run():
        with suppress(OSError):  # A peer has left.
            work(*arguments)

    threading.Thread(target=run, daemon=True).start()
