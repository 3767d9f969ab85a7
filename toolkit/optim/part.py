"""The part of the parameters, and of their state, that one step works on."""

from collections.abc import Mapping

from toolkit.graph import tree
from toolkit.graph.nodes import Symbol
from toolkit.ops.rows import PutRows, Rows, TakeRows
from toolkit.optim.base import Tree
from toolkit.optim.progress import Name, TableName


class Part:
    """All of a dense parameter, and of a sparse one the rows that its gradient names.

    State has rows too if it stands under a sparse parameter's name, and is as long as that.
    """

    def __init__(self, params: Tree, grads: Tree, groups: Mapping[str, str]) -> None:
        self._params = params
        self.tables = {TableName(k): g.indices for k, g in grads.items() if isinstance(g, Rows)}
        self.grads: dict[str, Symbol] = dict(
            (TableName(k), g.values) if isinstance(g, Rows) else (Name(k), g)
            for k, g in grads.items()
        )
        for name in self.grads:
            vars(name)["group"] = groups.get(name)

    def _indices(self, path: tree.Path, whole: Symbol) -> Symbol | None:
        for name in path:
            if (
                isinstance(name, TableName)
                and whole.type.shape[:1] == self._params[name].type.shape[:1]
            ):
                return self.tables[name]
        return None

    def of(self, path: tree.Path, whole: Symbol) -> Symbol:
        indices = self._indices(path, whole)
        return whole if indices is None else TakeRows()(whole, indices)

    def put(self, path: tree.Path, whole: Symbol, part: Symbol) -> Symbol:
        """`whole`, with a new value for its part."""
        indices = self._indices(path, whole)
        return part if indices is None else PutRows()(whole, indices, part)
