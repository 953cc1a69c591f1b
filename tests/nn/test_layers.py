import numpy as np
import pytest
import scipy.signal
from library_checks import assert_close, evaluated, normal

import canter as ct
from canter import nn

X = normal(2, 4, 5, 6, dtype=np.float32)


def test_convolution():
    layer = nn.Conv(4, 6, (2, 3), stride=(2, 1), padding=1, groups=2)
    padded, weight = np.pad(X[0], [(0, 0), (1, 1), (1, 1)]), np.asarray(layer.weight)
    channels = [scipy.signal.correlate(padded[i // 3 * 2 :][:2], weight[i], "valid")[0, ::2] for i in range(6)]
    expected = np.stack(channels) + np.asarray(layer.bias)[:, None, None]
    assert_close([layer(X)[0], layer(X[0])], [expected] * 2)
    assert nn.Conv(5, 3, (3,), padding="same", dilation=2)(X[0]).shape == (4, 3, 6)


def test_transposed_convolution_is_the_adjoint():
    options = {"kernel_size": (2, 3), "stride": 2, "padding": (0, 1), "dilation": (1, 2), "groups": 2, "bias": False}
    forward, backward = nn.Conv(4, 6, **options), nn.ConvTranspose(6, 4, output_padding=1, **options)
    backward.weight = forward.weight
    y = normal(*forward(X).shape, dtype=np.float32)
    assert_close((forward(X) * y).sum(), (X * backward(y)).sum())


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("make", "shape", "expected"),
    [
        (lambda: nn.LayerNorm((5, 6)), (5, 6), standardized(X, (2, 3))),
        (lambda: nn.RMSNorm(6), (6,), X / np.sqrt((X * X).mean(-1, keepdims=True) + 1e-6)),
        (lambda: nn.GroupNorm(2, 4), (4, 1, 1), standardized(X.reshape(2, 2, -1), 2).reshape(X.shape)),
        (lambda: nn.BatchNorm(4), (4, 1, 1), X / np.sqrt(1 + 1e-5)),
    ],
)
def test_norms(make, shape, expected):
    layer = make()
    weight, bias = normal(*layer.weight.shape), normal(*layer.weight.shape, seed=1) * (layer.bias is not None)
    layer.load_state_dict({"weight": weight, "bias": bias}, strict=False)
    assert_close([layer(X), evaluated(layer, X)], [expected * weight.reshape(shape) + bias.reshape(shape)] * 2)


def test_batch_norm_learns_its_statistics():
    y, layer = ct.jit(nn.BatchNorm.train)(nn.BatchNorm(4), X)
    axes = (0, 2, 3)
    expected = standardized(X, axes), 0.1 * X.mean(axes), 0.9 + 0.1 * X.var(axes, ddof=1)
    assert_close((y, layer.running_mean, layer.running_var), expected)


def test_dropout_keeps_the_mean():
    y = np.asarray(nn.dropout(ct.random.key(0), np.ones(4000, np.float32), 0.75))
    assert set(y) == {0, 4} and abs(y.mean() - 1) < 0.1


def test_norms_without_weights():
    norms = nn.LayerNorm(6, elementwise_affine=False), nn.GroupNorm(4, 4, affine=False)
    assert ct.tree.leaves(norms) == []
    assert_close([norm(X) for norm in norms], [standardized(X, -1), standardized(X, (2, 3))])


def test_pooling_and_flattening():
    def windows(fill):
        padded = np.pad(X, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
        return np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, ::2, ::2]

    assert_close(nn.MaxPool(3, 2, 1)(X), windows(-np.inf).max((-2, -1)))
    assert_close(nn.AvgPool(3, 2, 1)(X[0]), windows(0).mean((-2, -1))[0])
    assert_close(nn.Sequential(nn.MaxPool((2,)), nn.Flatten())(X[0]), X[0].reshape(4, 15, 2).max(-1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.Linear(5, 2)(X), "takes 5 features"),
        (lambda: nn.Conv(6, 2, 3)(X), "Channels come before space"),
        (lambda: nn.Conv(4, 2, 3, groups=0), "0 groups"),
        (lambda: nn.Conv(4, 2, 3, padding="full"), "padding must be one of"),
        (lambda: nn.BatchNorm(6).train(X[0, 0, :1]), "two or more values"),
        (lambda: nn.Embedding(3, 2)(X), "must be integers"),
        (lambda: nn.Embedding(3, 2)([0, -1]), "outside the range 0..2"),
        (lambda: ct.jit(nn.Embedding(3, 2))(np.int32([3])), "outside the range 0..2"),
        (lambda: nn.dropout(ct.random.key(0), X, 20), "from 0 to 1"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ct.CanterError, match=message):
        call()
