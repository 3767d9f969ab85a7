"""The table of converters from ONNX's operators."""

import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeVar

from toolkit.onnx.importing.graph import Operation

Function = TypeVar("Function", bound=Callable[..., Any])


class UnsupportedError(ValueError):
    """A converter raises this, with the reason, for a use of its operator that it cannot do."""


class Converter(NamedTuple):
    function: Callable[..., Any]
    signature: inspect.Signature
    settings: Collection[str]
    only: Mapping[str, Collection[Any]]

    def setting_names(self, node: Operation) -> list[str]:
        """Those of the node's inputs that are settings."""
        pairs = zip(list(self.signature.parameters)[1:], node.inputs, strict=False)
        return [name for parameter, name in pairs if parameter in self.settings]


CONVERTERS: dict[tuple[str, str], Converter] = {}


def converter(
    *op_types: str,
    domain: str = "",
    settings: Collection[str] = (),
    only: Mapping[str, Collection[Any]] | None = None,
) -> Callable[[Function], Function]:
    """A decorator that makes a function the converter of some operators, for `import_onnx`.

    The function is called as ``function(node, *inputs, **attributes)`` while the model is traced.
    `node` is a `Node`, and the inputs are symbols, or None where they are left out. It returns a
    symbol, or a tuple with one for each output. A node with an attribute that the function does
    not declare is refused. A process that unpickles the model needs the converter too.

    Parameters
    ----------
    domain : str
        That of the operators. ONNX's own is empty.
    settings : names of the function's arguments
        Inputs that are never weights, such as shapes and scales.
    only : dict
        For some attributes, the values that are supported.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> @converter("QuickGelu", domain="com.microsoft")
    ... def quick_gelu(node, x, alpha=1.702):
    ...     return x * pt.sigmoid(alpha * x)
    """

    def register(function: Function) -> Function:
        entry = Converter(function, inspect.signature(function), settings, only or {})
        CONVERTERS.update({(domain, op_type): entry for op_type in op_types})
        return function

    return register


def converter_of(node: Operation) -> Converter:
    """Raises if there is none that takes the node's inputs and attributes."""
    if not (found := CONVERTERS.get((node.domain, node.op_type))):
        is_random = node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))
        hint = "; its draws would go on in eval mode, so export without them" * is_random
        raise UnsupportedError(f"there is no converter for this operator{hint}")
    try:
        found.signature.bind(None, *node.inputs, **node.attributes)
    except TypeError as error:
        raise UnsupportedError(str(error).replace("keyword argument", "attribute")) from None
    for name, allowed in found.only.items():
        if name in node.attributes and node.attributes[name] not in allowed:
            raise UnsupportedError(f"{name}={node.attributes[name]!r} is not supported")
    return found
