"""openpi's client, chunk broker and runtime. Its server is not on PyPI, so a minimal one stands in."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from openpi_client import msgpack_numpy
from openpi_client.action_chunk_broker import ActionChunkBroker
from openpi_client.runtime.agents.policy_agent import PolicyAgent
from openpi_client.runtime.environment import Environment
from openpi_client.runtime.runtime import Runtime
from openpi_client.websocket_client_policy import WebsocketClientPolicy
from websockets.asyncio import server

from benchmarks.performance.peers.arm import MockArm
from benchmarks.performance.peers.workload import HOST, INSTRUCTION, RATE_HZ, Ask, Scene, Workload


def _observation(scene: Scene) -> dict[str, Any]:
    return {"state": scene.state, "images": scene.images, "prompt": INSTRUCTION}


class _Environment(Environment):
    def __init__(self, arm: MockArm) -> None:
        self._arm = arm

    def reset(self) -> None:
        pass

    def is_episode_complete(self) -> bool:
        return self._arm.finished.is_set()

    def get_observation(self) -> dict[str, Any]:
        return _observation(self._arm.observe())

    def apply_action(self, action: dict[str, Any]) -> None:
        self._arm.command(action["actions"])


@contextmanager
def serve(workload: Workload) -> Iterator[str]:
    """As openpi's own: asyncio, no compression, no size limit, and the policy on the event loop."""
    camera, packer = workload.cameras[0], msgpack_numpy.Packer()

    async def answer(client: server.ServerConnection) -> None:
        await client.send(packer.pack({}))
        async for message in client:
            request = msgpack_numpy.unpackb(message)
            chunk = workload.plan(request["state"], request["images"][camera])
            await client.send(packer.pack({"actions": chunk}))

    async def listen() -> server.Server:
        return await server.serve(answer, HOST, 0, compression=None, max_size=None)

    loop = asyncio.new_event_loop()
    listener = loop.run_until_complete(listen())
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"ws://{HOST}:{next(iter(listener.sockets)).getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(listener.close)
        asyncio.run_coroutine_threadsafe(listener.wait_closed(), loop).result()
        loop.call_soon_threadsafe(loop.stop)


@contextmanager
def _client(address: str) -> Iterator[WebsocketClientPolicy]:
    client = WebsocketClientPolicy(address)
    with client._ws:  # It has no method to close it.
        yield client


@contextmanager
def connect(workload: Workload, address: str) -> Iterator[Ask]:
    with _client(address) as client:
        yield lambda scene: client.infer(_observation(scene))["actions"]


def drive(arm: MockArm, address: str, action_horizon: int) -> None:
    with _client(address) as client:
        agent = PolicyAgent(ActionChunkBroker(client, action_horizon))
        Runtime(_Environment(arm), agent, subscribers=[], max_hz=RATE_HZ).run()
