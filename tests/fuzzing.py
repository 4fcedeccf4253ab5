"""Seeded damage to messages whose first frame is MessagePack."""

from msgspec import msgpack

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**63,
    2**64 - 1,
    0.5,
    float("nan"),
    "",
    "O",
    b"x",
    [],
    [0] * 9,
    {},
    {1: 2},
]


def with_one_odd_value(value, rng):
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(ODD_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_one_odd_value(value[key], rng)
    return value


def damaged(frames, rng):
    frames = [bytearray(frame) for frame in frames]
    match rng.randrange(4):
        case 0:
            frames[0][rng.randrange(len(frames[0]))] = rng.randrange(256)
        case 1:
            frame = rng.choice(frames)
            del frame[rng.randrange(len(frame)) :]
        case 2:
            rng.shuffle(frames)
        case 3:
            frames[0] = msgpack.encode(with_one_odd_value(msgpack.decode(frames[0]), rng))
    return [bytes(frame) for frame in frames]
