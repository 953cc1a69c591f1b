import collections
import dataclasses
import operator

import jax
import pytest

import canter as ct

Point = collections.namedtuple("Point", "x y")
TREES = [1, None, (), {"b": 1, "a": (2, [3, None])}, Point(1, {"z": 2}), collections.OrderedDict(b=1, a=2)]


@pytest.mark.parametrize("tree", TREES)
def test_matches_jax(tree):
    leaves, structure = ct.tree.flatten(tree)
    assert leaves == jax.tree.leaves(tree)
    assert ct.tree.unflatten(structure, leaves) == tree
    assert ct.tree.map(operator.add, tree, tree) == jax.tree.map(operator.add, tree, tree)
    assert ct.tree.reduce(operator.sub, tree, 9) == jax.tree.reduce(operator.sub, tree, 9)
    assert ct.tree.broadcast(7, tree) == jax.tree.broadcast(7, tree)


def test_transpose_and_paths():
    rows = [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert ct.tree.transpose(ct.tree.structure([0, 0]), None, rows) == {"a": [1, 3], "b": [2, 4]}
    assert ct.tree.names(ct.tree.structure({"p": Point(0, [0])}), "root") == ["root.p.x", "root.p.y.0"]


def test_trees_that_differ_are_named():
    with pytest.raises(ct.InvalidValueError, match="structures differ"):
        ct.tree.map(operator.add, [1, 2], [1])


@ct.tree.register_dataclass
@dataclasses.dataclass
class Layer:
    weight: float
    name: str = dataclasses.field(metadata={"static": True})


@ct.tree_util.register_pytree_node_class
class Box:
    def __init__(self, item):
        self.item = item

    def tree_flatten(self):
        return (self.item,), None

    @classmethod
    def tree_unflatten(cls, _, children):
        return cls(*children)


def test_registered_classes_pass_through_transforms():
    f = ct.tree_util.Partial(lambda box, power: box.item.weight**power, Box(Layer(3.0, "first")))
    assert ct.grad(lambda f: f(2))(f).args[0].item == Layer(6, "first")
    assert ct.block_until_ready(f) is f
