"""A small model that uses every part of the `.canter` format. `version1.canter` was saved from it, and stays."""

import numpy as np

import canter as ct
import canter.numpy as cnp

BATCH = ct.NamedDimension("batch", 1, 2, 8)
TABLE = np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4)
LEVELS = np.array([-8, -1, 3, 7], ct.int4)
VOCABULARY = "één\ntwo\n".encode()


@ct.custom_vjp
def rounded(x):
    return cnp.round(x)


rounded.defvjp(lambda x: (cnp.round(x), None), lambda _, cotangent: (3 * cotangent,))


def encode(params, batch):
    ids, (scale, _) = batch["ids"], batch["options"]
    hidden = params["table"][ids] * params["levels"].astype(cnp.float32) * scale
    return {"rounded": rounded(hidden), "extras": [hidden.sum(1), None]}


def expected_encoding(ids, scale):
    hidden = TABLE[ids] * LEVELS.astype(np.float32) * np.float32(scale)
    return {"rounded": np.round(hidden), "extras": [hidden.sum(1), None]}


def first_rows(params, count):
    return ct.lax.fori_loop(0, 3, lambda i, x: x * 2, params["table"][:count])


def save(path):
    params = {"table": TABLE, "levels": LEVELS}
    batch = {"ids": ct.InputInfo((BATCH, (1, 3, 6)), ct.int32), "options": (ct.InputInfo((), ct.float32), None)}
    doubled = ct.TensorSpec((None, 4), ct.float32, layout=(0, 1), name="doubled")
    functions = {
        "main": ct.trace(encode, args=[params, batch]),
        "scale": ct.trace(lambda params, x: x * params["table"][0], args=[params, doubled]).with_signature(
            outputs=doubled
        ),
        "first rows": ct.trace(first_rows, args=[{"table": LEVELS.astype(np.int32)}, ct.DimensionInputInfo((1, 2, 4))]),
    }
    ct.save(functions, path, vjp=True, attachments={"../vocabulary.txt": VOCABULARY})
