"""Limits on a MessagePack message, checked before decoding, since one byte can become a whole list."""

from policyloop.robot.transport.messages import MAX_MESSAGE_BYTES, WireError

MAX_VALUES = 200_000
MAX_DEPTH = 16
MAX_HEADER_DEPTH = 128

_LENGTH_BYTES = {0xC4: 1, 0xC5: 2, 0xC6: 4, 0xD9: 1, 0xDA: 2, 0xDB: 4, 0xDC: 2, 0xDD: 4, 0xDE: 2, 0xDF: 4}
_NUMBER_BYTES = dict(zip(range(0xCA, 0xD4), (4, 8, 1, 2, 4, 8, 1, 2, 4, 8), strict=True))
_OPENERS = bytes((*range(0x80, 0xA0), *range(0xDC, 0xE0)))
_EXTENSIONS = (*range(0xC7, 0xCA), *range(0xD4, 0xD9))


def check_nesting(header: bytes) -> None:
    """A usual header has too few bytes that could open a list or a map, and is spared the walk."""
    if len(header) - len(header.translate(None, _OPENERS)) >= MAX_HEADER_DEPTH:
        check_bounds(header, MAX_HEADER_DEPTH)


def check_bounds(message: bytes, max_depth: int = MAX_DEPTH) -> None:
    if len(message) > MAX_MESSAGE_BYTES:
        raise WireError(f"the message has {len(message)} bytes and the limit is {MAX_MESSAGE_BYTES}")
    position, values, unread = 0, 1, [1]
    while unread:
        if position >= len(message):
            raise WireError("the message is cut short, or is not MessagePack")
        position, children = _skip(message, position)
        values += children
        if values > MAX_VALUES:
            raise WireError(f"the message has more than {MAX_VALUES} values")
        unread[-1] -= 1
        unread.append(children)
        if len(unread) > max_depth:
            raise WireError(f"the message is nested more than {max_depth} deep")
        while unread and not unread[-1]:
            unread.pop()


def _skip(message: bytes, position: int) -> tuple[int, int]:
    """Where the next value starts, and how many values this one contains."""
    tag, start = message[position], position + 1
    if tag in _EXTENSIONS:
        raise WireError("the message uses a MessagePack extension")
    if 0x80 <= tag < 0xA0:
        return start, (tag & 0xF) * (2 if tag < 0x90 else 1)
    if 0xA0 <= tag < 0xC0:
        return start + (tag & 0x1F), 0
    if tag not in _LENGTH_BYTES:
        return start + _NUMBER_BYTES.get(tag, 0), 0
    end = start + _LENGTH_BYTES[tag]
    length = int.from_bytes(message[start:end])
    return (end + length, 0) if tag < 0xDC else (end, length * (2 if tag >= 0xDE else 1))
