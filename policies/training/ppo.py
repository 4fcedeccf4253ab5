"""Refining a corrector from reward, with Stable-Baselines3's PPO (arXiv 1707.06347).

A small network learns what to add to the fitted corrector, which stays as it is. The two are stored as one.
"""

import math
import shutil
from collections import deque
from pathlib import Path
from secrets import token_hex
from typing import Any, Literal

import onnx
import torch
from rich.progress import Progress
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import Tensor, nn

from policyloop.policies.networks import to_onnx
from policyloop.policies.training.correction_env import CorrectionEnv, OpenLoop, describe
from policyloop.robot.control import corrector
from policyloop.robot.errors import ConfigError, setting
from policyloop.robot.files import write_atomically
from policyloop.robot.spec import require_positive

_TICKS_AN_UPDATE, _BATCH = 4096, 256
_RECENT_EPISODES = 100


class Refiner:
    """The options are those under `ppo` in `configs/refine.yaml`."""

    def __init__(
        self,
        ticks: int,
        penalty: float,
        reward: Literal["success", "backend"],
        exploration: float,
        learning_rate: float,
    ) -> None:
        for key, value in {
            "ticks": ticks,
            "exploration": exploration,
            "learning_rate": learning_rate,
        }.items():
            require_positive(setting(f"ppo.{key}"), value)
        if not 0 <= penalty < math.inf:
            raise ConfigError(f"{setting('ppo.penalty')} must be 0 or more, not {penalty}.")
        self._ticks, self._penalty, self._reward = max(ticks, 2), penalty, reward
        self._exploration, self._learning_rate = exploration, learning_rate

    def open(self, open_loop: OpenLoop, fitted: Path) -> CorrectionEnv:
        """It fails now if the loop cannot be built, before anything is written."""
        return CorrectionEnv(open_loop, fitted, self._penalty, self._reward)

    def run(self, env: CorrectionEnv, seed: int, out: Path, progress: Progress) -> None:
        """However it ends, what has been learned is stored in `out`."""
        torch.set_num_threads(1)
        scaled = VecNormalize(DummyVecEnv([lambda: env]), norm_reward=False)
        updates = math.ceil(self._ticks / _TICKS_AN_UPDATE)
        batches = math.ceil(self._ticks / updates / _BATCH)
        batch = math.ceil(self._ticks / updates / batches)
        model = PPO(
            "MlpPolicy",
            scaled,
            learning_rate=self._learning_rate,
            n_steps=batch * batches,
            batch_size=batch,
            target_kl=0.02,
            policy_kwargs={"log_std_init": math.log(self._exploration)},
            seed=seed % 2**32,
            device="cpu",
        )
        outcomes: deque[bool] = deque(maxlen=_RECENT_EPISODES)
        bar = progress.add_task("ticks", total=updates * batches * batch)

        def show(variables: dict[str, Any], _: dict[str, Any]) -> bool:
            if "is_success" in (info := variables["infos"][0]):
                outcomes.append(info["is_success"])
                progress.update(bar, description=f"{sum(outcomes)} of the last {len(outcomes)} succeeded")
            progress.advance(bar)
            return True

        try:
            model.learn(self._ticks, show)
        finally:
            _store(env, _Addition(model, scaled, env), out)


class _Addition(nn.Module):
    """From the fitted corrector's inputs and its answer to the refined answer."""

    def __init__(self, model: PPO, scaled: Any, env: CorrectionEnv) -> None:
        super().__init__()
        self.actor = nn.Sequential(model.policy.mlp_extractor.policy_net, model.policy.action_net)
        self.mean = torch.tensor(scaled.obs_rms.mean).float()
        self.spread = torch.tensor(scaled.obs_rms.var + scaled.epsilon).sqrt().float()
        self.clip, self.bounds = scaled.clip_obs, torch.tensor(env.corrector.bounds).float()

    def forward(self, features: Tensor, states: Tensor, planned: Tensor, fitted: Tensor) -> Tensor:
        fitted = fitted.clamp(-self.bounds, self.bounds)
        seen = (torch.cat(describe(features, states, planned, fitted), 1) - self.mean) / self.spread
        added: Tensor = self.actor(seen.clamp(-self.clip, self.clip)).clamp(-1, 1)
        return fitted + added * self.bounds


def _store(env: CorrectionEnv, addition: _Addition, out: Path) -> None:
    source, (inputs, fitted) = env.corrector.folder, env.corrector.seen
    example = inputs._asdict() | {"fitted": fitted[None]}
    added = onnx.load_from_string(to_onnx(addition, {k: torch.tensor(v).float() for k, v in example.items()}))
    # A corrector may be refined again, so each addition's names must be new.
    added = onnx.compose.add_prefix(added, f"ppo{token_hex(4)}/", rename_inputs=False)
    head = onnx.load_from_string((source / corrector.HEAD).read_bytes())
    for node in added.graph.node:
        node.input[:] = [head.graph.output[0].name if name == "fitted" else name for name in node.input]
    head.graph.node.extend(added.graph.node)
    head.graph.initializer.extend(added.graph.initializer)
    head.graph.output[0].CopyFrom(added.graph.output[0])
    write_atomically(out / corrector.HEAD, head.SerializeToString())
    for name in (corrector.ENCODER, corrector.CARD):
        if (source / name).exists():
            shutil.copyfile(source / name, out / name)
