"""Choosing by a node's op. Each target (the kernels, JAX, ONNX) has one table of its forms."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from pytensor.graph import Apply

Form = TypeVar("Form")
Given = TypeVar("Given")  # a Form, whose own type a decorator keeps
Condition = Callable[[Apply], bool]


class OpTable(Generic[Form]):
    def __init__(self) -> None:
        self._forms: dict[type, list[tuple[Form, Condition | None]]] = defaultdict(list)

    def register(self, *classes: type, when: Condition | None = None) -> Callable[[Given], Given]:
        """A decorator. The form serves these ops and their subclasses, in nodes that suit it."""

        def add(form: Any) -> Any:
            for cls in classes:
                self._forms[cls].append((form, when))
            return form

        return add

    def find(self, node: Apply) -> Form | None:
        """The first form that suits the node: of its op's class, or else of the nearest base."""
        candidates = (pair for cls in type(node.op).__mro__ for pair in self._forms.get(cls, ()))
        return next((form for form, suits in candidates if not suits or suits(node)), None)
