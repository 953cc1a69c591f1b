import numpy as np
import pytest
from library_checks import assert_close, normal

import canter as ct
from canter import nn, optim

START, GRADIENTS = normal(3), normal(4, 3)


def momentum(nesterov):
    x, velocity = START, 0
    for g in GRADIENTS:
        velocity = 0.9 * velocity + g
        x = x - 0.1 * (g + 0.9 * velocity if nesterov else velocity)
    return x


def adamw(decay):
    x, m, v = START, 0, 0
    for t, g in enumerate(GRADIENTS, 1):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        x = x * (1 - 0.1 * decay) - 0.1 * m / (1 - 0.9**t) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    return x


NORMS = np.linalg.norm(GRADIENTS, axis=1, keepdims=True)
OPTIMISERS = {
    "sgd": (optim.sgd(lambda step: step + 1), START - np.arange(1, 5) @ GRADIENTS),
    "momentum": (optim.sgd(0.1, 0.9), momentum(False)),
    "nesterov": (optim.sgd(0.1, 0.9, nesterov=True), momentum(True)),
    "adam": (optim.adam(0.1), adamw(0)),
    "adamw": (optim.adamw(0.1, weight_decay=0.2), adamw(0.2)),
    "masked": (optim.adamw(0.1, weight_decay=0.2, mask=lambda params: {"w": False}), adamw(0)),
    "clip": (optim.chain(optim.clip(0.5), optim.sgd(1)), START - GRADIENTS.clip(-0.5, 0.5).sum(0)),
    "norm": (
        optim.chain(optim.clip_by_global_norm(1.5), optim.sgd(1)),
        START - (GRADIENTS / np.maximum(NORMS / 1.5, 1)).sum(0),
    ),
}


@pytest.mark.parametrize("name", OPTIMISERS)
def test_four_steps(name):
    optimiser, expected = OPTIMISERS[name]

    def step(params, state, gradient):
        updates, state = optimiser.update({"w": gradient}, state, params)
        return optim.apply_updates(params, updates), state

    for run in step, (compiled := ct.jit(step)):
        params, state = {"w": START}, optimiser.init({"w": START})
        for gradient in GRADIENTS:
            params, state = run(params, state, gradient)
        assert_close(params["w"], expected)
    assert compiled.compile_count == 1


def test_buffers_and_frozen_weights_have_no_state_and_do_not_count_or_change():
    net = nn.Sequential(nn.Linear(2, 2).freeze(), nn.BatchNorm(2).freeze("bias"))
    optimiser = optim.chain(optim.clip_by_global_norm(2**0.5), optim.add_decayed_weights(0.5), optim.sgd(1, 0.9))
    updates, state = optimiser.update(ct.tree.map(ct.numpy.ones_like, net), optimiser.init(net), net)
    assert_close(optim.apply_updates(net, updates).state_dict(), net.state_dict() | {"1.weight": np.full(2, -0.5)})
    assert [x.shape for x in ct.tree.leaves(state)] == [(2,), ()]
    assert len(ct.tree.leaves(optim.trace(0.9).init(net.unfreeze()))) == 4


def test_a_mask_freezes_part_of_any_tree():
    params = {"body": [START, START], "head": START}
    optimiser = optim.selective_transform(optim.adamw(0.1, weight_decay=0.2), freeze_mask={"body": True, "head": False})
    state = optimiser.init(params)
    for gradient in GRADIENTS:
        updates, state = optimiser.update(ct.tree.map(lambda _, g=gradient: g, params), state, params)
        params = optim.apply_updates(params, updates)
    assert_close(params, {"body": [START, START], "head": adamw(0.2)})


def test_narrow_weights_keep_their_type_and_have_wide_state():
    params, optimiser = START.astype(ct.bfloat16), optim.adamw(0.1)
    updates, state = optimiser.update(params, optimiser.init(params), params)
    assert (optim.apply_updates(params, updates).dtype, state[0].nu.dtype) == (ct.bfloat16, ct.float32)


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (optim.linear_schedule(1, 3, 4, 2), [1, 1, 2, 3, 3]),
        (optim.cosine_decay_schedule(2, 4, 0.5), [2, 1.5, 1, 1, 1]),
        (optim.exponential_decay(1, 4, 0.25), [1, 0.5, 0.25, 0.125, 0.0625]),
        (optim.exponential_decay(1, 4, 0.25, staircase=True), [1, 1, 0.25, 0.25, 0.0625]),
        (optim.exponential_decay(1, 2, 0.5, 2, end_value=0.2), [1, 1, 0.5, 0.25, 0.2]),
        (optim.linear_schedule(1, 3, 0), [1] * 5),
        (optim.warmup_cosine_decay_schedule(0, 4, 4, 8, 1), [0, 2, 4, 2.5, 1]),
        (optim.join_schedules([optim.constant_schedule(7), lambda step: step], [3]), [7, 7, 1, 3, 5]),
    ],
)
def test_schedules(schedule, expected):
    steps = np.arange(0, 10, 2, dtype=np.int32)
    assert_close([ct.vmap(schedule)(steps), schedule(4)], [np.array(expected), expected[2]])
