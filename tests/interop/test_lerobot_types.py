"""Each of LeRobot's policy types gives LeRobot's own actions, or docs/lerobot.md says why it does not."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

from tests.interop import tiny_lerobot as tiny  # First, since it takes the Hub's library offline.

# isort: split
import msgspec
import numpy as np
import peft
import pytest
import safetensors.torch
import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies import get_policy_class, make_pre_post_processors
from lerobot.policies.utils import prepare_observation_for_inference

from policyloop.policies.lerobot_adapter.checkpoint import NOT_SERVED
from policyloop.policies.lerobot_adapter.policy import LeRobotPolicy
from policyloop.robot.errors import ConfigError
from policyloop.robot.policy import Frame, Request
from policyloop.robot.spec import Camera, Sensor
from tests.interop.tiny_policies import INPUTS, ROBOT, SETTINGS, SIDE, observations, save

pytestmark = pytest.mark.slow
needs_0_7 = pytest.mark.skipif(tiny.IS_0_6, reason="LeRobot 0.6 does not have this.")
STATES, IMAGES = observations(10)
TASK = "pick up the cube"


def request_at(spec, tick):
    ticks = [max(0, tick + offset) for offset in spec.history]
    frames = tuple(Frame(each, STATES[each], {"top": IMAGES[each]}) for each in ticks)
    return Request(tick=tick, state=STATES[tick], history=frames, seed=7, instruction=TASK)


def arrays_at(tick):
    return {"observation.state": STATES[tick].copy(), "observation.images.top": IMAGES[tick].copy()}


def their_actions(folder, request, count, *, arrays=arrays_at, base=None):
    """As LeRobot drives a robot: `select_action` at every tick, with a new chunk at the request's tick."""
    config = PreTrainedConfig.from_pretrained(folder)
    config.pretrained_path, config.trust_remote_code = folder, True
    network = get_policy_class(config.type).from_pretrained(base or folder, config=config)
    if base:
        network = peft.PeftModel.from_pretrained(network, folder).get_base_model()
    before, after = make_pre_post_processors(config, str(folder))
    network.eval().reset()

    def act(tick):
        batch = before(prepare_observation_for_inference(arrays(tick), torch.device("cpu"), TASK))
        return after(network.select_action(batch))[0].float().numpy()

    for tick in range(request.tick if len(request.history) > 1 else 0):
        act(tick)
    getattr(network, "_action_queue", []).clear()
    getattr(network, "_queues", {}).get("action", []).clear()
    torch.manual_seed(int(request.rng().integers(2**63)))
    return np.stack([act(request.tick) for _ in range(count)])


def assert_equal_to_lerobot(folder, ticks=(8,), trust=False, **reference):
    ours = LeRobotPolicy(str(folder), trust_remote_code=trust).adapted_to(ROBOT)
    for tick in ticks:
        request = request_at(ours.spec, tick)
        chunk = ours.plan(request)
        assert chunk.shape[1] == len(ROBOT.action)
        assert len(chunk) > 1
        assert ours.spec.rows_vary or len(chunk) == ours.spec.chunk_rows
        np.testing.assert_allclose(chunk, their_actions(folder, request, len(chunk), **reference), atol=1e-5)
    return ours


def test_every_type_of_lerobots_is_in_one_list_of_the_manual():
    page = (Path(__file__).parents[2] / "docs/lerobot.md").read_text()
    listed = {"Served and checked": [], "Not served": []}
    for types, status in re.findall(rf"^\| (`.+?) \| ({'|'.join(listed)}) \|", page, re.MULTILINE):
        listed[status] += re.findall(r"`(\w+)`", types)
    everything = sorted(kind for kinds in listed.values() for kind in kinds)
    theirs = sorted(PreTrainedConfig.get_known_choices())
    assert theirs == [kind for kind in everything if kind in theirs or not tiny.IS_0_6]
    assert set(listed["Served and checked"]) == set(SETTINGS)
    assert set(listed["Not served"]) == set(NOT_SERVED)


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_type_gives_lerobots_own_actions(kind, tmp_path, monkeypatch):
    if kind not in PreTrainedConfig.get_known_choices():
        pytest.skip("LeRobot 0.6 does not have this type.")
    if kind == "wall_x" and tiny.IS_0_6:
        pytest.skip("Its packages are installed only beside LeRobot 0.7.")
    ours = assert_equal_to_lerobot(save(kind, tmp_path, monkeypatch), trust=kind == "pi0_fast")
    # With the same noise, so that equal actions are not those of a network that ignores its inputs.
    other = replace(request_at(ours.spec, 4), tick=8)
    assert kind == "pi0_fast" or not np.array_equal(ours.plan(other), ours.plan(request_at(ours.spec, 8)))


@needs_0_7
@pytest.mark.parametrize(("visual", "proprioceptive"), [(True, False), (False, True), (True, True)])
def test_pi05_remembers_the_ticks_that_lerobot_would(tmp_path, monkeypatch, visual, proprioceptive):
    memory = {"use_visual_memory": visual, "use_proprioceptive_memory": proprioceptive}
    memory |= {"memory_frames": 3, "memory_stride": 3, "memory_temporal_attention_every": 1}
    # At tick 4 the oldest frame lies before the episode, and is masked.
    ours = assert_equal_to_lerobot(save("pi05", tmp_path, monkeypatch, **memory), ticks=(4, 8))
    assert ours.spec.history == (-6, -3, 0)
    request = request_at(ours.spec, 8)
    other = replace(request, history=(Frame(2, STATES[0], {"top": IMAGES[0]}), *request.history[1:]))
    assert not np.array_equal(ours.plan(other), ours.plan(request))


@needs_0_7
@pytest.mark.parametrize("kind", ["smolvla", "pi0", "pi05"])
def test_a_bundled_tokenizer_is_used_wherever_the_checkpoint_goes(kind, tmp_path, monkeypatch):
    moved = save(kind, tmp_path, monkeypatch).rename(tmp_path / "moved")
    shutil.rmtree(tmp_path / "google", ignore_errors=True)
    before = assert_equal_to_lerobot(moved).spec.fingerprint
    with (moved / "tokenizer/tokenizer.json").open("a") as file:
        file.write("\n")
    assert LeRobotPolicy(str(moved)).declare(ROBOT).fingerprint != before


@pytest.mark.parametrize("kind", ["smolvla", "pi05"])
def test_a_lora_adapter_is_put_on_its_base_model(kind, tmp_path, monkeypatch):
    base = save(kind, tmp_path, monkeypatch)
    folder = Path(shutil.copytree(base, tmp_path / "lora", ignore=shutil.ignore_patterns("model.*")))
    network = get_policy_class(kind).from_pretrained(base)
    network.config.pretrained_path = base
    adapted = network.wrap_with_peft(peft_cli_overrides={"method_type": "LORA", "r": 2})
    with torch.no_grad():
        for parameter in filter(lambda each: each.requires_grad, adapted.parameters()):
            parameter.normal_(std=0.3)
    adapted.save_pretrained(folder)
    network.config.save_pretrained(folder)
    ours = assert_equal_to_lerobot(folder, base=base)
    request = request_at(ours.spec, 8)
    assert np.abs(ours.plan(request) - their_actions(base, request, 6)).max() > 0.01

    tensors = safetensors.torch.load_file(folder / "adapter_model.safetensors")
    kept = {name: each.clone() for name, each in list(tensors.items())[1:]}
    safetensors.torch.save_file(kept, folder / "adapter_model.safetensors")
    with pytest.raises(ConfigError, match="lacks 1 weights"):
        LeRobotPolicy(str(folder))


@pytest.mark.parametrize(("unit", "scale"), [("mm", 1000), ("m", 1)])
def test_depth_and_other_sensors_arrive_as_in_training(tmp_path, monkeypatch, unit, scale):
    inputs = {
        "observation.state": INPUTS["observation.state"],
        "observation.environment_state": ("ENV", (3,)),
    }
    folder = save(
        "tdmpc", tmp_path, monkeypatch, inputs | {"observation.images.top_depth": ("VISUAL", (1, SIDE, SIDE))}
    )
    dataset = {"repo_id": "local/absent", "root": str(tmp_path / "absent"), "depth_output_unit": unit}
    (folder / "train_config.json").write_text(json.dumps({"dataset": dataset}))
    used = (Sensor("environment_state", "force", (3,)), Sensor("top", "depth", (SIDE, SIDE), unit="m"))
    robot = msgspec.structs.replace(ROBOT, sensors=(*used, Sensor("spare", "tactile", (2, 2))))
    policy = LeRobotPolicy(str(folder))
    ours = policy.adapted_to(robot)
    assert (ours.spec.sensors, ours.spec.cameras) == (used, ())

    depth, force = IMAGES[0, :, :, 0].astype(np.float32) / 200, STATES[1, :3]
    frame = Frame(0, STATES[0], {}, {"top": depth, "environment_state": force})
    request = Request(tick=0, state=STATES[0], history=(frame,))
    arrays = {"observation.state": STATES[0], "observation.environment_state": force}
    arrays["observation.images.top_depth"] = depth[..., None] * scale
    theirs = their_actions(folder, request, 2, arrays=lambda _tick: dict(arrays))
    np.testing.assert_allclose(ours.plan(request), theirs, atol=1e-5)
    nearer = replace(frame, sensors=frame.sensors | {"top": depth / 1000})
    assert np.abs(ours.plan(replace(request, history=(nearer,))) - theirs).max() > 1e-4
    with pytest.raises(ConfigError, match=r"mapping\.sensors\.environment_state=YOURS"):
        policy.declare(ROBOT)
    with pytest.raises(ConfigError, match=r"as shape \(3,\), but the robot's is force of shape \(6,\)"):
        policy.declare(msgspec.structs.replace(robot, sensors=(Sensor(used[0].name, "force", (6,)), used[1])))


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@needs_0_7
@pytest.mark.parametrize("kind", ["dm05", "fastwam", "g05", "longwam"])
def test_a_type_that_fits_images_itself_gets_them_as_the_camera_gives_them(kind, tmp_path, monkeypatch):
    policy = LeRobotPolicy(str(save(kind, tmp_path, monkeypatch)))
    wide = msgspec.structs.replace(ROBOT, cameras=(Camera("top", 48, 96),))
    assert policy.declare(wide).cameras == wide.cameras


@needs_0_7
def test_dm05_cannot_do_without_a_camera(tmp_path, monkeypatch):
    inputs = INPUTS | {"observation.images.wrist": INPUTS["observation.images.top"]}
    with pytest.raises(ConfigError, match="needs all its cameras"):
        LeRobotPolicy(str(save("dm05", tmp_path, monkeypatch, inputs)), cameras=["top"])


@needs_0_7
def test_cosmos_3_loads_its_action_layers_whatever_its_config_says(tmp_path, monkeypatch):
    folder = save("cosmos3_edge", tmp_path, monkeypatch)
    whole = LeRobotPolicy(str(folder)).adapted_to(ROBOT)
    edit(folder / "config.json", lambda config: config.update(load_action_modules=False))
    request = request_at(whole.spec, 8)
    np.testing.assert_array_equal(
        LeRobotPolicy(str(folder)).adapted_to(ROBOT).plan(request), whole.plan(request)
    )


@needs_0_7
def test_molmoact2_answers_the_same_request_in_the_same_way(tmp_path, monkeypatch):
    folder = save("molmoact2", tmp_path, monkeypatch, per_episode_seed=True)
    ours = LeRobotPolicy(str(folder)).adapted_to(ROBOT)
    np.testing.assert_array_equal(ours.plan(request_at(ours.spec, 8)), ours.plan(request_at(ours.spec, 8)))


@needs_0_7
def test_wall_oss_drives_as_many_joints_as_its_postprocessor_keeps(tmp_path, monkeypatch):
    folder = save("wall_oss_05", tmp_path, monkeypatch, postprocess_action_dim=3)
    ours = LeRobotPolicy(str(folder)).adapted_to(msgspec.structs.replace(ROBOT, action=ROBOT.action[:3]))
    request = request_at(ours.spec, 8)
    np.testing.assert_allclose(ours.plan(request), their_actions(folder, request, 6), atol=1e-5)


@needs_0_7
def test_flux3_runs_from_one_frame_and_never_unpickles_its_autoencoder(tmp_path, monkeypatch):
    folder = save("flux3", tmp_path, monkeypatch, conditioning="frame", n_obs_steps=1, history_snapshots=1)
    assert assert_equal_to_lerobot(folder).spec.history == (0,)
    edit(folder / "config.json", lambda config: config.update(video_vae_id=str(tmp_path)))
    with pytest.raises(ConfigError, match="would unpickle"):
        LeRobotPolicy(str(folder))


def test_g05_with_past_observations_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"type": "g05", "n_obs_steps": 6}))
    with pytest.raises(ConfigError, match="drops the first actions"):
        LeRobotPolicy(str(tmp_path))


def test_a_checkpoint_cannot_consent_to_its_own_tokenizers_code(tmp_path, monkeypatch):
    folder, marker = save("pi0_fast", tmp_path, monkeypatch), tmp_path / "ran"
    for code in (tmp_path / "fast/fast.py", *folder.rglob("fast.py")):
        code.write_text(f"{code.read_text()}\nopen({str(marker)!r}, 'w').close()\n")

    def consent(pipeline):
        pipeline["steps"][-2]["config"]["trust_remote_code"] = True

    edit(folder / "config.json", lambda config: config.update(trust_remote_code=True))
    edit(folder / "policy_preprocessor.json", consent)
    with pytest.raises(ConfigError, match=r"custom code.*give trust_remote_code=True"):
        LeRobotPolicy(str(folder))
    assert not marker.exists()
    LeRobotPolicy(str(folder), trust_remote_code=True)
    assert marker.exists()


def test_a_step_that_is_not_lerobots_runs_only_with_the_users_key(tmp_path, monkeypatch):
    folder, marker = save("tdmpc", tmp_path, monkeypatch), tmp_path / "ran"
    (folder / "own_step.py").write_text(
        f"from lerobot.processor import IdentityProcessorStep as Step\nopen({str(marker)!r}, 'w').close()\n"
    )
    monkeypatch.syspath_prepend(folder)
    edit(folder / "config.json", lambda config: config.update(trust_remote_code=True))
    steps = folder / "policy_preprocessor.json"
    edit(steps, lambda pipeline: pipeline["steps"].insert(0, {}))
    # The first is another library's class, reached through one of LeRobot's modules.
    for path in ("lerobot.processor.pipeline.Path", "own_step.Step"):
        edit(steps, lambda pipeline, path=path: pipeline["steps"][0].update({"class": path}))
        with pytest.raises(ConfigError, match="could run code"):
            LeRobotPolicy(str(folder))
    assert not marker.exists()
    LeRobotPolicy(str(folder), trust_remote_code=True)
    assert marker.exists()
