from collections import OrderedDict, namedtuple

import numpy as np

from toolkit.graph import tree

Pair = namedtuple("Pair", "left right")


def test_a_nest_is_taken_apart_and_put_together():
    nest = OrderedDict(b=Pair([1, 2], None), a=[np.ones(3), ("text", True), ()], c={})
    structure = tree.flatten(nest, leaves := [])
    assert [leaf.tolist() for leaf in leaves] == [[1, 2], [1, 1, 1]]
    again = tree.unflatten(structure, iter("xy"))
    assert again == {"b": ("x", None), "a": ["y", ("text", True), ()], "c": {}}
    assert (list(again), type(again["b"])) == (["b", "a", "c"], Pair)


def test_structures_differ_by_all_that_shapes_a_graph():
    x = np.ones((2, 3))
    nests = [x, x[:1], x[0], x.astype(int), [x], (x,), {"a": x}, {"b": x}, ((x,), x), ((x, x),)]
    nests += [None, True, False]
    assert len({tree.flatten(nest, []) for nest in nests}) == len(nests)
    assert tree.flatten(np.ones((5, 7)), []) == tree.flatten(x, [])


def test_a_container_inside_itself_is_a_leaf():
    ring = {"first": 1}
    ring["again"] = [ring]
    assert list(tree.leaves_by_path(ring)) == [("first",), ("again", 0)]
