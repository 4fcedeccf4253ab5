"""Running any LeRobot network between its own processors, one chunk for each request."""

import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from lerobot.configs import RTCAttentionSchedule
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.policies.rtc import RTCConfig
from lerobot.policies.utils import populate_queues, prepare_observation_for_inference
from lerobot.processor import ProcessorStep

from policyloop.policies.lerobot_adapter.checkpoint import Checkpoint
from policyloop.policies.lerobot_adapter.features import Features
from policyloop.policies.lerobot_adapter.network import load_network
from policyloop.policies.lerobot_adapter.processors import AFTER, BEFORE, Processors
from policyloop.policies.lerobot_adapter.trust import refusal, remote_code
from policyloop.robot.data.columns import ACTION, STATE
from policyloop.robot.errors import PolicyFault
from policyloop.robot.policy import MAX_ROWS, Frame, Prediction, Request
from policyloop.robot.spec import PolicySpec, names

ONE_AT_A_TIME = threading.Lock()
"""LeRobot draws its noise from PyTorch's global generator, and `remote_code` holds for the process."""

_GUIDABLE = ("smolvla", "pi0", "pi05")
"""Other types take the arguments of real-time chunking too, each in a sense of its own."""
_ALL_IMAGES = "observation.images"

Batch = dict[str, Any]


class Model:
    def __init__(
        self, checkpoint: Checkpoint, config: Any, processors: Processors, features: Features, trusted: bool
    ) -> None:
        self._config, self._features, self._trusted = config, features, trusted
        self._device = torch.device(config.device)
        with redirect_stdout(sys.stderr):
            self._before, self._after = _load_processors(checkpoint.folder, config, processors, trusted)
            self._network = load_network(checkpoint, config)
        self._network.reset()
        self._offsets = {key: _past_offsets(config, key) for key in features.keys}
        self.history = tuple(sorted({0}.union(*self._offsets.values())))
        queues = getattr(self._network, "_queues", None) or {}
        self._reads_queues = STATE in queues
        self._observes = hasattr(self._network, "_observe")
        # Several types return another number of actions than their `chunk_size`. The warm-up reveals it.
        self.rows_vary = not self._reads_queues and config.type not in ("act", *_GUIDABLE)
        if self._reads_queues:
            self.chunk_rows: int = queues[ACTION].maxlen
        else:
            self.chunk_rows = MAX_ROWS if self.rows_vary else config.chunk_size
        # With `adapt_to_pi_aloha` the network converts its actions once more, after the guidance.
        guidable = config.type in _GUIDABLE and not getattr(config, "adapt_to_pi_aloha", False)
        self.methods = ("rtc",) if guidable else ()

    def infer(self, request: Request, spec: PolicySpec | None) -> Prediction:
        frames = [self._observation(frame, spec, request.instruction) for frame in request.history]
        if not (self._reads_queues or self._observes):
            frames = [self._stack(frames, request.history)]
        committed = request.committed if request.method == "rtc" else None
        if committed is not None and len(committed):
            # The preprocessor then treats them as it did the training targets: relative, and normalised.
            frames[-1][ACTION] = torch.tensor(committed[None, : self.chunk_rows], dtype=torch.float32)
        with ONE_AT_A_TIME, remote_code(self._trusted), torch.no_grad():
            for part in (self._network, self._before, self._after):
                part.reset()
            # Oldest first, as on a robot, so that relative actions start from the newest state.
            frames = [self._before(frame) for frame in frames]
            batch = frames[-1]
            prefix = batch.pop(ACTION, None)
            guidance = self._guidance(request, prefix) if self.methods else {}
            if self._reads_queues:
                self._fill_queues(frames)
            elif self._observes:
                self._show_past(frames)
            torch.manual_seed(int(request.rng().integers(2**63)))
            output = self._network.predict_action_chunk(batch, **guidance)
            actions = output[ACTION] if isinstance(output, Mapping) else output
            if self._config.type == "tdmpc":
                actions = _tdmpc_chunk(actions, self._config)
            chunk = np.asarray(self._after(actions)[0].float().cpu())
        texts = output.get("prediction", {}).get("language") if isinstance(output, Mapping) else None
        return {name: each[0] for name, each in texts.items()} | {"actions": chunk} if texts else chunk

    def _observation(self, frame: Frame, spec: PolicySpec | None, task: str) -> Batch:
        """`spec` has the robot's names for the model's cameras and sensors, in the same order."""
        views, sensors = self._features.views, self._features.sensors
        if spec is not None:
            views = dict(zip(names(spec.cameras), views.values(), strict=True))
            sensors = dict(zip(names(spec.sensors), sensors.values(), strict=True))
        arrays = {view.key: np.array(frame.images[name]) for name, view in views.items()}
        arrays[STATE] = np.array(frame.state, np.float32)
        batch: Batch = prepare_observation_for_inference(arrays, self._device, task)
        for name, sensor in sensors.items():
            reading = torch.tensor(frame.sensors[name], dtype=torch.float32, device=self._device)
            batch[sensor.key] = reading.reshape(1, *sensor.shape) * sensor.scale
        return batch

    def _fill_queues(self, frames: Sequence[Batch]) -> None:
        """Some networks read past observations from queues, which only their `select_action` fills."""
        queues = self._network._queues
        for frame in frames:
            frame.pop(ACTION, None)
            if _ALL_IMAGES in queues:
                frame[_ALL_IMAGES] = torch.stack([frame[key] for key in self._config.image_features], dim=-4)
            populate_queues(queues, frame)

    def _show_past(self, frames: Sequence[Batch]) -> None:
        """LongWAM keeps a frame for every tick and reads every few, so each one fills the gap after it."""
        for frame, (offset, following) in zip(frames, pairwise(self.history), strict=False):
            for _ in range(following - offset):
                self._network._observe(frame)

    def _stack(self, frames: Sequence[Batch], history: Sequence[Frame]) -> Batch:
        """Past observations as in training: along a time axis, with those before the episode marked."""
        batch = frames[-1]
        for key, offsets in self._offsets.items():
            if len(offsets) > 1:
                places = [self.history.index(offset) for offset in offsets]
                batch[key] = torch.stack([frames[place][key] for place in places], dim=1)
                early = [history[place].tick > history[-1].tick + self.history[place] for place in places]
                batch[f"{key}_is_pad"] = torch.tensor([early], device=self._device)
        return batch

    def _guidance(self, request: Request, committed: torch.Tensor | None) -> dict[str, Any]:
        """Set up real-time chunking (arXiv 2506.07339) for this request, and give its arguments."""
        if committed is None:
            return {}
        if request.options["jacobian"] != "identity":
            raise PolicyFault("LeRobot's guidance has only strategy.jacobian=identity.")
        length = committed.shape[1]
        self._config.rtc_config = RTCConfig(
            prefix_attention_schedule=RTCAttentionSchedule[str(request.options["mask"]).upper()],
            max_guidance_weight=float(request.options["max_weight"]),
            execution_horizon=length,  # Later actions get no weight, so LeRobot's padding has no effect.
        )
        self._network.init_rtc_processor()
        return {
            "prev_chunk_left_over": committed,
            "inference_delay": request.delay,
            "execution_horizon": length,
        }


def _past_offsets(config: Any, key: str) -> list[int]:
    """The ticks at which training read this input. Later ones were targets for a world model."""
    own = "image" if key.startswith("observation.image") else "state" if key == STATE else None
    offsets = getattr(config, f"{own}_observation_delta_indices", None) if own else None
    return [offset for offset in offsets or config.observation_delta_indices or [0] if offset <= 0]


def _tdmpc_chunk(plan: torch.Tensor, config: Any) -> torch.Tensor:
    """TD-MPC's plan has time first, and each of its steps may last several ticks."""
    if config.n_action_repeats > 1:
        return plan[0].unsqueeze(1).repeat(1, config.n_action_repeats, 1)
    return plan[: config.n_action_steps].transpose(0, 1)


def _load_processors(folder: Path, config: Any, processors: Processors, trusted: bool) -> tuple[Any, Any]:
    """LeRobot reads the checked copies of the two lists of steps, and all else from the checkpoint."""
    # A type's own steps are registered when its modules are imported.
    module = get_policy_class(config.type).__module__
    import_module(module.replace(".modeling_", ".processor_"))
    for path in () if trusted else processors.classes:
        home, _, name = path.rpartition(".")
        step = getattr(import_module(home), name, None)
        if not (isinstance(step, type) and issubclass(step, ProcessorStep)):
            raise refusal(f"{folder} names '{path}' as a step. It is none, and could run code.")
    with TemporaryDirectory() as checked:
        processors.save(Path(checked), config.device)
        before, after = make_pre_post_processors(
            config,
            str(folder),
            preprocessor_config_filename=str(Path(checked) / BEFORE),
            postprocessor_config_filename=str(Path(checked) / AFTER),
        )
    return before, after
