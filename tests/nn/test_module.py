import numpy as np
import pytest
import safetensors.numpy
import scipy.signal
from library_checks import assert_close, evaluated, normal

import canter as ct
from canter import nn

X = normal(2, 4, 5, 6, dtype=np.float32)


class Net(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(7, 3)
        self.blocks = []
        self.blocks += [nn.Sequential(nn.Linear(3, 4), nn.relu, nn.Linear(4, 3, bias=False)) for _ in range(2)]
        self.options = {"scale": 2, "name": "net"}

    def forward(self, tokens):
        x = self.embed(tokens)
        for block in self.blocks:
            x = x + block(x)
        return x * self.options["scale"]


def by_hand(state, tokens):
    w = {name: np.asarray(x) for name, x in state.items()}
    x = w["embed.weight"][tokens]
    for block in ("blocks.0", "blocks.1"):
        x = x + np.maximum(x @ w[f"{block}.0.weight"].T + w[f"{block}.0.bias"], 0) @ w[f"{block}.2.weight"].T
    return 2 * x


def test_a_module_is_a_tree_under_every_transform():
    net, other, tokens = Net(), Net(), np.array([1, 5, 2], np.int32)
    expected = by_hand(net.state_dict(), tokens)
    call = ct.jit(lambda net, tokens: net(tokens))
    assert_close([net(tokens), call(net, tokens), call(other, tokens)], [expected, expected, other(tokens)])
    assert call.compile_count == 1
    both = ct.tree.map(lambda *xs: ct.numpy.stack(xs), other, net)
    assert_close(ct.vmap(Net.forward, in_axes=(ct.tree.map(lambda _: 0, net), None))(both, tokens)[1], expected)
    assert_close(ct.lax.scan(lambda _, net: (None, net(tokens)), None, both)[1][1], expected)
    gradient = ct.grad(lambda net: net(tokens).sum())(net)
    assert isinstance(gradient, Net) and list(gradient.state_dict()) == list(net.state_dict())
    traced = ct.trace(lambda net, tokens: net(tokens), args=[net, ct.InputInfo(((1, 2, 9),), ct.int32)])
    assert traced.data_names == [f"net.{name}" for name in net.state_dict()]


def test_loading_from_safetensors_converts_floats_in_place(tmp_path):
    state = {name: np.asarray(x).astype(ct.bfloat16) for name, x in Net().state_dict().items()}
    safetensors.numpy.save_file(state, tmp_path / "net.safetensors")
    with nn.uninitialized():
        net = Net()
    held = net.blocks[1][0]
    assert net.load_state_dict(tmp_path / "net.safetensors") == ([], [])
    np.testing.assert_array_equal(np.asarray(held.bias), state["blocks.1.0.bias"].astype(np.float32), strict=True)
    (tmp_path / "bad").write_text("not tensors")
    for name, error in ("bad", ct.FormatError), ("absent", ct.FileError):
        with pytest.raises(error, match=name):
            net.load_state_dict(tmp_path / name)


def test_entries_that_do_not_fit_are_reported_and_change_nothing():
    layer = nn.Linear(2, 3)
    before = layer.state_dict()
    with pytest.raises(
        ct.InvalidValueError, match=r"(?s)'weight' is float64\[2, 3\].*missing: 'bias'.*unexpected: 'w'"
    ):
        layer.load_state_dict({"weight": np.ones((2, 3)), "w": np.ones(3)})
    assert_close(layer.state_dict(), before)
    assert layer.load_state_dict({"bias": np.ones(3), "w": 1}, strict=False) == (["weight"], ["w"])
    assert layer.bias.tolist() == [1, 1, 1]
    assert repr(layer) == "Linear(weight=float32[3, 2], bias=float32[3])"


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
    weight, bias = normal(*layer.weight.shape), normal(*layer.weight.shape, seed=1) * hasattr(layer, "bias")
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
