"""A corrector's job as a Gymnasium environment, with the scheduler, latency and safety stage inside."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from policyloop.robot.control.corrector import Inputs, ResidualCorrector
from policyloop.robot.control.loop import ControlLoop, Episode
from policyloop.robot.control.result import EpisodeResult
from policyloop.robot.errors import ConfigError
from policyloop.robot.spec import Array

OpenLoop = Callable[[ResidualCorrector], AbstractContextManager[ControlLoop]]


class _Turn(NamedTuple):
    """The loop waits for a correction, or with `is_over` for the next seed."""

    result: EpisodeResult
    reward: float
    """The episode's so far."""
    is_over: bool = False


class _Abandoned(Exception):
    """Ends the episode under way. Its argument is the next seed, or None to close."""


class _Agent(ResidualCorrector):
    """Adds to the stored corrector's answer whatever `ask` returns."""

    ask: Callable[[], Array]

    @property
    def bounds(self) -> Array:
        return self._bounds

    def _correction(self, inputs: Inputs) -> Array:
        self.seen = inputs, (fitted := super()._correction(inputs))
        return np.asarray(np.clip(fitted + self.ask() * self.bounds, -self.bounds, self.bounds))


def describe(features: Any, states: Any, planned: Any, fitted: Any) -> list[Any]:
    """The parts of an observation, for a batch of arrays or of tensors. Motion shows in the differences."""
    histories = [each for each in (features, states) if each.shape[2]]
    changes = [each[:, -1] - each[:, older] for each in histories for older in range(each.shape[1] - 1)]
    return [*(each[:, -1] for each in histories), *changes, planned, fitted]


class CorrectionEnv(gymnasium.Env[Array, Array]):
    """An action is what to add to the correction of the corrector in `folder`, in shares of its bounds.

    A step lasts until the policy's next action is due, so ticks in which the arm waits pass within it. The
    reward is `success` or the `backend`'s, less `penalty` times the mean square of the whole correction,
    in those shares (ACPPO-Corr, arXiv 2609.36250).

    The rollout loop owns its ticks, so it runs on a thread, which takes turns with the caller.
    """

    def __init__(self, open_loop: OpenLoop, folder: Path, penalty: float, reward: str = "success") -> None:
        self.corrector, self._penalty, self._reward = _Agent(folder), penalty, reward
        self._turns: SimpleQueue[_Turn | BaseException] = SimpleQueue()
        self._answers: SimpleQueue[Array | _Abandoned] = SimpleQueue()
        self._thread = threading.Thread(target=self._roll_out, args=[open_loop], daemon=True)
        self._thread.start()
        self._next_seed = 0
        observation, _ = self.reset()
        self.observation_space = spaces.Box(-np.inf, np.inf, observation.shape, np.float32)
        self.action_space = spaces.Box(-1, 1, self.corrector.bounds.shape, np.float32)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        """Without a `seed`, it takes the one after the last."""
        super().reset(seed=seed)
        seed = self._next_seed if seed is None else seed
        self._next_seed, self._earned = seed + 1, 0.0
        if self._exchange(_Abandoned(seed)).is_over:
            raise ConfigError(f"The episode of seed {seed} ended before the policy's first action.")
        return self._observation(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._turn.is_over:
            raise gymnasium.error.ResetNeeded("The episode is over.")
        corrector, fitted = self.corrector, self.corrector.seen[1]
        shares = (fitted / np.where(corrector.bounds > 0, corrector.bounds, 1) + action).clip(-1, 1)
        result, earned, is_over = self._exchange(np.clip(action, -1, 1))
        gained = float(is_over and result.success) if self._reward == "success" else earned - self._earned
        self._earned = earned
        reward = gained - self._penalty * float(np.mean(np.square(shares * (corrector.bounds > 0))))
        info = {"is_success": result.success} if is_over else {}
        return self._observation(), reward, is_over and result.terminated, is_over and result.truncated, info

    def close(self) -> None:
        self._answers.put(_Abandoned(None))
        self._thread.join()

    def _observation(self) -> Array:
        inputs, fitted = self.corrector.seen
        return np.hstack(describe(*inputs, fitted[None]), dtype=np.float32).ravel()

    def _exchange(self, answer: Array | _Abandoned) -> _Turn:
        self._answers.put(answer)
        if isinstance(turn := self._turns.get(), BaseException):
            self._turns.put(turn)  # Any later call fails too, and does not wait for a thread that has ended.
            raise turn
        self._turn = turn
        return turn

    # On the loop's thread

    def _roll_out(self, open_loop: OpenLoop) -> None:
        try:
            with open_loop(self.corrector) as loop:
                if not loop.clock.is_virtual:
                    raise ConfigError("Learning tries random corrections, so it needs a simulator's clock.")
                request = self._answers.get()
                while isinstance(request, _Abandoned) and request.args[0] is not None:
                    request = self._episode(loop, request.args[0])
        except BaseException as error:  # noqa: BLE001 - `_exchange` raises it on the caller's thread
            self._turns.put(error)

    def _episode(self, loop: ControlLoop, seed: int) -> Array | _Abandoned:
        """Returns what the caller wants next."""
        episode = Episode(loop, seed)
        result = episode.result

        def ask() -> Array:
            # The result is one tick behind, and the newest observation holds that tick's reward.
            newest = loop.robot.observation.reward if loop.robot.observation and loop.newest_step else None
            self._turns.put(_Turn(result, (result.reward or 0.0) + (newest or 0.0)))
            if isinstance(answer := self._answers.get(), _Abandoned):
                raise answer
            return answer

        self.corrector.ask = ask
        try:
            episode.run()
        except _Abandoned as request:
            return request
        if self._reward == "backend" and result.reward is None:
            raise ConfigError(f"'{loop.spec.name}' gives no rewards. Learn from success instead.")
        self._turns.put(_Turn(result, result.reward or 0.0, is_over=True))
        return self._answers.get()
