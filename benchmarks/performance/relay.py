"""A loopback relay with a network's bandwidth and delay, in a process of its own."""

import asyncio
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

BITS_PER_S = 20e6
ONE_WAY_S = 0.01
_PIECE_BYTES = 8192


@contextmanager
def relayed(address: str) -> Iterator[str]:
    command = [sys.executable, "-P", __file__, address.rpartition(":")[2]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as relay:
        try:
            yield f"127.0.0.1:{relay.stdout.readline().strip()}"
        finally:
            relay.kill()


async def _carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    """Each piece arrives when the wire has been free for long enough to carry it, plus the delay."""
    loop, free_at = asyncio.get_running_loop(), 0.0
    while piece := await source.read(_PIECE_BYTES):
        free_at = max(free_at, loop.time()) + 8 * len(piece) / BITS_PER_S
        loop.call_at(free_at + ONE_WAY_S, sink.write, piece)
    loop.call_at(max(free_at, loop.time()) + 2 * ONE_WAY_S, sink.close)


async def _serve(port: int) -> None:
    async def join(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_carry(reader, far_writer), _carry(far_reader, writer), return_exceptions=True)

    server = await asyncio.start_server(join, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1])))
