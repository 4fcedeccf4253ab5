"""The backend contract passes on sound backends, and each of its tests catches a broken one."""

import time
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from policyloop import ActionKind, Backend, Channel, Observation, RobotSpec
from policyloop.robot.testing import BackendContract
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace


class TestSimBackend(BackendContract):
    def make_backend(self):
        return SimBackend(PickPlace())


class VelocitySlide(Backend):
    """Not simulated, so the contract paces it in real time."""

    channels = (Channel("rail", "m", -1, 1), Channel("gripper", "opening", 0, 1))
    spec = RobotSpec(
        name="slide", rate_hz=200, state=channels, action=channels, action_kind=ActionKind.JOINT_VELOCITY
    )

    def reset(self, seed):
        self.state = np.array([0.3, 0.9])

    def observe(self):
        return Observation(self.state, {}, time.monotonic_ns())

    def act(self, action):
        self.state = np.array([self.state[0] + action[0] / 200, action[1]])


class TestVelocitySlide(BackendContract):
    move_s = 0.03

    def make_backend(self):
        return VelocitySlide()


def altered(**changes):
    class Altered(SimBackend):
        def observe(self):
            seen = super().observe()
            return replace(seen, **{key: change(seen) for key, change in changes.items()})

    return Altered


def refilled(buffer, values):
    buffer[:] = values
    return buffer


class Degrees(SimBackend):
    def reset(self, seed):
        super().reset(seed)
        self.spec = structs.replace(self.spec, state=(Channel("shoulder_pan", "deg"), *self.spec.state[1:]))


class DeadWrist(SimBackend):
    def act(self, action):
        super().act(np.where(np.arange(6) == 4, self.world.joints, action))


class Sagging(SimBackend):
    def act(self, action):
        super().act(action + np.eye(6)[1] * 0.05)


class Unseeded(SimBackend):
    resets = 0

    def reset(self, seed):
        self.resets += 1
        super().reset(seed + self.resets)


class ClosesOnce(SimBackend):
    closed = False

    def close(self):
        assert not self.closed
        self.closed = True
        super().close()


STATE, IMAGE = np.zeros(6), np.zeros((96, 96, 3), np.uint8)
BROKEN = [
    (Degrees, "declares_the_stack_units"),
    (altered(state=lambda seen: seen.state[:5]), "observation_matches_the_spec"),
    (altered(images=lambda seen: {"front": seen.images["front"] / 255}), "observation_matches_the_spec"),
    (altered(images=lambda seen: {"front": seen.images["front"].T}), "observation_matches_the_spec"),
    (altered(state=lambda seen: np.degrees(seen.state)), "state_is_within_its_limits"),
    (altered(capture_ns=lambda _: time.time_ns()), "timestamps_are_monotonic_clock_readings"),
    (altered(capture_ns=lambda _: 1), "timestamps_are_monotonic_clock_readings"),
    (Sagging, "holding_stays_still"),
    (DeadWrist, "each_channel_follows_a_small_motion"),
    (altered(state=lambda seen: refilled(STATE, seen.state)), "observations_never_change_afterwards"),
    (
        altered(images=lambda seen: {"front": refilled(IMAGE, seen.images["front"])}),
        "observations_never_change_afterwards",
    ),
    (Unseeded, "a_simulator_repeats_a_seed_whatever_ran_before"),
    (ClosesOnce, "closing_twice_is_harmless"),
]


def run_contract(backend_class, check, **settings):
    class Contract(BackendContract):
        def make_backend(self):
            return backend_class(PickPlace(), cameras=["front"])

    contract = Contract()
    vars(contract).update(settings)
    getattr(contract, f"test_{check}")()


@pytest.mark.parametrize(("broken", "check"), BROKEN, ids=[check for _, check in BROKEN])
def test_the_contract_catches(broken, check):
    with pytest.raises(AssertionError):
        run_contract(broken, check)


def test_the_contract_never_moves_an_arm_that_reads_out_of_range():
    class Untouchable(altered(state=lambda seen: np.degrees(seen.state))):
        def act(self, action):
            raise RuntimeError("moved")

    with pytest.raises(AssertionError):
        run_contract(Untouchable, "holding_stays_still")


def test_the_contract_refuses_to_move_faster_than_the_limits():
    with pytest.raises(AssertionError, match="too fast for shoulder_pan"):
        run_contract(SimBackend, "each_channel_follows_a_small_motion", step=0.5, move_s=0.1)
