"""One of two processes that train a model together: training_process.py ADDRESS INDEX STEPS."""

import itertools
import json
import sys

import numpy as np

import canter as ct
import canter.numpy as cnp

HEARTBEAT_SECONDS = 5


def problem():
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in [(3, 2), (8, 3), (8, 2)]]


def step(w, x, y):
    return w - 0.1 * ct.grad(lambda w: cnp.mean((cnp.tanh(x @ w) - y) ** 2))(w)


def main(address, index, steps):
    ct.distributed.initialize(address, 2, index, heartbeat_timeout_seconds=HEARTBEAT_SECONDS, initialization_timeout=60)
    assert (ct.distributed.process_index(), ct.distributed.process_count()) == (index, 2)
    mesh = ct.make_mesh((2,), ("data",))
    rows, whole = (ct.sharding.NamedSharding(mesh, spec) for spec in (ct.sharding.P("data"), ct.sharding.P()))
    w, x, y = problem()
    x, y = ct.make_array_from_process_local_data(rows, np.split(x, 2)[index]), ct.device_put(y, rows)
    assert [shard.data.shape for shard in x.addressable_shards] == [(4, 3)]
    jitted = ct.jit(step, out_shardings=whole)
    for count in range(steps) if steps else itertools.count():
        w = jitted(w, x, y).block_until_ready()
        if count == 2:
            print("weights", json.dumps(w.tolist()), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
