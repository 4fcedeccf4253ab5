from dataclasses import replace

import numpy as np
import pytest
import torch

from policyloop import Frame, Request, run_episode
from policyloop.policies.flow import sampling
from policyloop.policies.flow.network import staggered_times
from policyloop.policies.flow.policy import FlowPolicy
from policyloop.policies.networks import CorrectorHead
from policyloop.sim.backend import SimBackend
from policyloop.sim.tasks.pick_place import PickPlace
from tests.policies.flow import shipped_policy


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        ("linear", [1, 1, 0.8, 0.6, 0.4, 0.2, 0, 0]),
        ("exp", [1, 1, 0.5706, 0.2871, 0.1145, 0.0258, 0, 0]),
        ("zeros", [1, 1, 0, 0, 0, 0, 0, 0]),
        ("ones", [1, 1, 1, 1, 1, 1, 0, 0]),
    ],
)
def test_the_masks(schedule, expected):
    assert sampling.prefix_mask(schedule, 2, 6, 8).tolist() == pytest.approx(expected, abs=1e-4)


def test_the_guidance_weights():
    weights = [sampling.guidance_weight(step / 5, 5) for step in range(5)]
    assert weights == pytest.approx([5, 4.25, 2.167, 2.167, 4.25], abs=1e-3)


def gaussian(noisy, time):
    """The exact denoiser for unit-Gaussian data."""
    return noisy * time / (time**2 + (1 - time) ** 2)


@pytest.mark.parametrize("full_jacobian", [False, True])
def test_inpainting_pulls_the_masked_rows_and_no_others(full_jacobian):
    noise, old = torch.randn(2, 1, 8, 200, generator=torch.Generator().manual_seed(0))
    guide = sampling.inpainting(old, sampling.prefix_mask("zeros", 3, 6, 8), 5, full_jacobian)
    plain, guided = (sampling.sample(gaussian, noise, 5, chosen) for chosen in (None, guide))
    assert (guided - old)[0, :3].abs().mean() < 0.5 * (plain - old)[0, :3].abs().mean()
    assert torch.equal(guided[0, 3:], plain[0, 3:])


def test_corrective_guidance_turns_the_first_row_towards_the_wanted_change():
    actions = torch.tensor([[0.0, 0], [1, 0], [0, 1]])
    noise, wanted = torch.tensor([[[1.0, 0.2], [1, 1]]]), torch.tensor([0.0, 1])

    def first_row(rate):
        return sampling.sample(
            gaussian, noise, 4, sampling.corrective(actions, 2 * actions + 0.1, wanted, rate)
        )[0, 0]

    assert torch.equal(first_row(0), sampling.sample(gaussian, noise, 4)[0, 0])
    assert torch.cosine_similarity(first_row(0.2), wanted, 0) > torch.cosine_similarity(
        first_row(0), wanted, 0
    )


def test_the_streams_schedule():
    assert staggered_times(torch.tensor([2]), 8)[0].tolist() == [0.875, 0.625, 0.375, 0.125, 0, 0, 0, 0]


@pytest.mark.parametrize("delay", [1, 2, 3])
def test_a_stream_step_is_an_euler_step_that_recovers_the_noise(delay):
    truth, noise = torch.randn(2, 1, 8, 2, generator=torch.Generator().manual_seed(0))
    clean, kept = sampling.advance_stream(
        lambda noisy, times: truth, truth[:, :6], noise[:, :6], noise, delay
    )
    assert torch.equal(clean, truth)
    assert torch.allclose(kept, noise, atol=1e-4)


def test_the_corrector_starts_at_zero_and_keeps_its_bounds():
    spec, bounds = shipped_policy("pick_place").spec, torch.tensor([0.1] * 5 + [0])
    head, inputs = (
        CorrectorHead(spec, 4, bounds),
        (torch.ones(9, 1, 4), torch.ones(9, 1, 6), torch.rand(9, 6)),
    )
    assert not head(*inputs).any()
    torch.nn.init.constant_(head.body.leave.bias, -1e3)
    assert torch.equal(head(*inputs), -bounds.expand(9, 6))


@pytest.fixture(scope="module")
def asked():
    with SimBackend(PickPlace()) as backend:
        seen = backend.observe()
        request = Request(tick=0, state=seen.state, history=(Frame(0, seen.state, dict(seen.images)),))
    return shipped_policy("pick_place"), request


def test_a_prefix_is_kept_exactly_and_followed_on_from(asked):
    policy, request = asked
    plain = policy.plan(request)
    assert np.array_equal(policy.plan(replace(request, method="prefix", committed=plain, delay=0)), plain)
    aside = plain[:6] + np.linspace(0, 1, 6, dtype=np.float32)[:, None] * np.float32([0.3, 0, 0, 0, 0, 0])
    rows = policy.plan(replace(request, method="prefix", committed=aside, delay=6))
    assert np.array_equal(rows[:6], aside)
    assert abs(rows[6, 0] - aside[5, 0]) < 0.5 * abs(plain[6, 0] - aside[5, 0])


def test_a_stream_costs_one_evaluation_a_call_after_the_first():
    policy, evaluations = FlowPolicy(task="pick_place", engine="torch"), []
    policy._torch._network.head.register_forward_hook(lambda *_: evaluations.append(None))
    with SimBackend(PickPlace()) as backend:
        result = run_episode(backend, policy, strategy="stream", latency_ms="30..130")
    assert result.success
    assert len(evaluations) == 4 + 4 + (result.policy_calls - 1)  # Warm-up, the first chunk, the rest.


@pytest.mark.parametrize("strategy", ["auto", "ensemble", "rtc", "future_state"])
def test_the_shipped_policy_picks_under_latency_without_a_stall(strategy):
    with SimBackend(PickPlace()) as backend:
        result = run_episode(backend, shipped_policy("pick_place"), strategy=strategy, latency_ms=300)
    assert (result.success, result.stalled_ticks) == (True, 0)


def test_onnx_runtime_batches_and_half_precision_agree_with_eager_pytorch():
    eager, fast = FlowPolicy(task="conveyor", engine="torch"), shipped_policy("conveyor")
    with SimBackend(PickPlace()) as backend:
        seen = backend.observe()
        history = tuple(Frame(tick, seen.state, dict(seen.images)) for tick in fast.spec.history)
    committed = np.tile(seen.state, (6, 1))
    requests = [
        Request(
            tick=2, state=seen.state, history=history, seed=seed, method=method, committed=committed, delay=3
        )
        for seed, method in enumerate(("plain", "prefix", "stream", "future_state"))
    ]
    expected = [eager.plan(replace(request, memory={})) for request in requests]
    np.testing.assert_allclose(fast.plan_batch(requests), expected, atol=1e-5)
    rough = FlowPolicy(task="conveyor", half=True).plan(requests[0])
    assert 0 < np.abs(rough - expected[0]).mean() < 0.05
