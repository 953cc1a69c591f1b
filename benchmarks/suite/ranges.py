"""What a range of shapes costs: one compile for the range, called at `opt`, beside a compile for that very shape."""

import canter as ct
from suite.measure import check, compared, in_turns
from suite.workloads import minilm_feed, minilm_path, normal, weights


def measure(ranged, exact):
    check(ranged(), exact())
    yield compared("", *in_turns(ranged, exact, rounds=21, turn=0.06), peer="exact shape")


def minilm():
    model, feed = ct.load(minilm_path()), minilm_feed(1, 128)

    def compiled(*shape):
        function = ct.compile(model, kwargs=dict.fromkeys(feed, ct.InputInfo(shape, ct.int64)))
        return lambda: function(**feed)["last_hidden_state"]

    batch, length = ct.NamedDimension("batch", 1, 1, 8), ct.NamedDimension("length", 1, 128, 512)
    return measure(compiled(batch, length), compiled(1, 128))


def mlp():
    def predict(layers, x):
        for layer in layers:
            x = ct.nn.gelu(x @ layer)
        return ct.nn.softmax(x)

    layers, (x,) = weights((300, 700), (700, 500), (500, 30)), normal((50, 300))

    def compiled(rows):
        function = ct.compile(predict, args=[layers, ct.InputInfo((rows, 300), ct.float32)])
        return lambda: function(x)

    return measure(compiled((1, 50, 1024)), compiled(50))


def statistics():
    def correlation(x, y):
        x, y = x - x.mean(0), y - y.mean(0)
        return (x * y).sum(0) / (x.std(0) * y.std(0))

    arrays = normal((32_000, 20), (32_000, 20))

    def compiled(rows):
        function = ct.compile(correlation, args=[ct.InputInfo((rows, 20), ct.float32) for _ in arrays])
        return lambda: function(*arrays)

    return measure(compiled((1, 32_000, None)), compiled(32_000))


CASES = {"minilm": minilm, "mlp": mlp, "statistics": statistics}
