"""Multipart messages on a socket that must never wait.

pyzmq's own helpers combine enum flags and ask for an option once a frame, which costs more than the frames.
"""

from collections.abc import Sequence

import zmq

from policyloop.robot.transport.arrays import Buffer

_NOW = int(zmq.NOBLOCK)
_MORE = int(zmq.NOBLOCK | zmq.SNDMORE)
_send, _receive = zmq.backend.Socket.send, zmq.backend.Socket.recv


def send_frames(socket: zmq.Socket[bytes], frames: Sequence[Buffer]) -> None:
    """Raises `zmq.Again` if the message cannot be taken. Large frames are not copied."""
    for frame in frames[:-1]:
        _send(socket, frame, _MORE, False)
    _send(socket, frames[-1], _NOW, False)


def receive_frames(socket: zmq.Socket[bytes]) -> list[Buffer]:
    """The message that a poll has announced."""
    frames: list[Buffer] = []
    while True:
        frame = _receive(socket, _NOW, False)
        assert isinstance(frame, zmq.Frame)
        frames.append(frame.buffer)
        if not frame.more:
            return frames
