"""Low-rank adaptation: fine-tuning a frozen weight through two thin matrices."""

import copy
from fnmatch import fnmatchcase
from math import prod
from typing import Any

import numpy as np

from toolkit import init
from toolkit.functional.dense import linear
from toolkit.functional.dropping import dropout
from toolkit.graph.nodes import Symbol
from toolkit.layers._common import require_module, within
from toolkit.layers.attention import MultiheadAttention
from toolkit.layers.embedding import Embedding
from toolkit.layers.linear import Linear
from toolkit.modules.module import Module
from toolkit.state.variables import Parameter
from toolkit.support import arguments


def _weight_name(layer: Module) -> str:
    return "in_proj_weight" if isinstance(layer, MultiheadAttention) else "weight"


def _has_matrix(layer: Module, name: str | None) -> bool:
    weight = getattr(layer, name or _weight_name(layer), None)
    return isinstance(weight, Parameter) and weight.ndim > 1


class LoRA(Module):
    """Fine-tunes a frozen layer through two thin matrices (low-rank adaptation; Hu et al., 2021).

    It runs the layer with the weight ``W + (alpha / rank) * lora_B @ lora_A``, and has the layer's
    inputs and outputs. For a W of shape ``(out, in)``, ``lora_A`` is ``(rank, in)`` and ``lora_B``
    is ``(out, rank)``. Any further axes of W count as part of ``in``. ``lora_B`` starts as zeros,
    so at first the output is the layer's own.

    Wrapping freezes the layer. The state dict holds the two matrices beside the layer's own
    entries, which keep their names, so pretrained weights load with ``strict=False``.

    Parameters
    ----------
    layer : Module
        Such as `Linear`, a convolution, `Embedding` or `MultiheadAttention`.
    rank : int
        The width of the two matrices.
    alpha : float, optional
        Scales the change to the weight. It defaults to `rank`.
    dropout : float
        Applied to the input of ``lora_A``. Only a `Linear` can have it.
    name : str, optional
        The parameter to adapt. The default is "weight", or "in_proj_weight" for attention.

    Examples
    --------
    >>> adapted = LoRA(Linear(64, 32), rank=4)
    >>> sum(p.numel() for p in adapted.parameters() if p.trainable)
    384
    >>> adapted.merge()
    Linear(64, 32)
    """

    _unnamed = "layer"

    def __init__(
        self,
        layer: Module,
        rank: int = 8,
        alpha: float | None = None,
        dropout: float = 0.0,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.layer = require_module(self, "to wrap", layer)
        self.name = name or _weight_name(layer)
        weight: Any = getattr(layer, self.name, None)
        if not _has_matrix(layer, name):
            raise ValueError(
                f"LoRA: expected {type(layer).__name__}.{self.name} to be a Parameter of rank 2 or "
                f"more, got {weight!r}"
            )
        self.rank = arguments.whole(self, "rank", rank)
        self.alpha = arguments.number(self, "alpha", rank if alpha is None else alpha)
        self.dropout = arguments.number(self, "dropout", dropout, 0, 1)
        if dropout and not self._is_plain_product():
            raise ValueError(f"LoRA: dropout needs a Linear, got {type(layer).__name__}")
        outputs, inputs = weight.type.shape[0], prod(weight.type.shape[1:])
        first = init.normal() if isinstance(layer, Embedding) else within(inputs)
        self.lora_A = Parameter(first((rank, inputs)))
        self.lora_B = Parameter(np.zeros((outputs, rank)))
        for factor in (self.lora_A, self.lora_B):
            factor.switch_dtype(weight.dtype)
        self.training_mode = layer.training_mode
        self._was_trainable = [p.trainable for p in layer.parameters()]
        layer.freeze()

    def _is_plain_product(self) -> bool:
        return type(self.layer).symb_forward is Linear.symb_forward and self.name == "weight"

    def _adapted(self, weight: Any, a: Any, b: Any) -> Any:
        """Of arrays or of symbols."""
        shape = getattr(self.layer, self.name).type.shape
        return weight + (self.alpha / self.rank * b @ a).reshape(shape)

    def symb_forward(self, *inputs: Any, **named: Any) -> Any:
        if self._is_plain_product():  # the weight's own gradient is then never computed
            (x,) = (*inputs, *named.values())
            thin = linear(dropout(x, self.dropout, self.training_mode), self.lora_A)
            return self.layer(x) + linear(thin * (self.alpha / self.rank), self.lora_B)
        weight: Symbol = getattr(self.layer, self.name)
        vars(self.layer)[self.name] = self._adapted(weight, self.lora_A, self.lora_B)
        try:
            return self.layer(*inputs, **named)
        finally:
            vars(self.layer)[self.name] = weight

    def merge(self) -> Module:
        """A copy of the layer with the adapted weight, as trainable as it was before wrapping."""
        merged = copy.deepcopy(self.layer)
        weight = getattr(merged, self.name)
        weight.set_value(self._adapted(weight.numpy(), self.lora_A.numpy(), self.lora_B.numpy()))
        for parameter, was in zip(merged.parameters(), self._was_trainable, strict=False):
            parameter.trainable = was
        return merged

    @classmethod
    def wrap_all(cls, model: Module, *patterns: str, **settings: Any) -> list[str]:
        """Wraps, in place, the model's layers whose dotted names match, and returns those names.

        Patterns are as in a shell, such as ``"*.self_attn"``. Matching modules that have no weight
        to adapt, such as containers and norms, are passed over. `settings` are those of `LoRA`. The
        rest of the model is left as it is, so freeze it first.
        """
        modules = dict(model.named_modules()[1:])
        fit = [name for name, each in modules.items() if _has_matrix(each, settings.get("name"))]
        for pattern in patterns or [""]:
            if not isinstance(pattern, str):
                raise TypeError(f"LoRA: expected each pattern as a string of its own: {pattern!r}")
            if not any(fnmatchcase(name, pattern) for name in fit):
                raise ValueError(
                    f"LoRA: {pattern!r} matches none of the layers that have a weight to adapt "
                    f"({', '.join(fit)}); a lazy layer has none until its first call"
                )
        names = [name for name in fit if any(fnmatchcase(name, p) for p in patterns)]
        flags = [(p, p.trainable) for p in model.parameters()]
        try:
            wrapped = {name: cls(model.get_submodule(name), **settings) for name in names}
        except (TypeError, ValueError):
            for parameter, was in flags:
                parameter.trainable = was
            raise
        for name in reversed(names):  # inner ones first
            model.set_submodule(name, wrapped[name])
        return names

    @staticmethod
    def merge_all(model: Module) -> None:
        """Replaces, in place, each `LoRA` among the model's descendants by its `merge`.

        A weight that is tied to another layer's changes only in the wrapped layer, so merging
        unties the two, and warns.
        """
        for name, module in reversed(model.named_modules()[1:]):
            if isinstance(module, LoRA):
                model.set_submodule(name, module.merge())
                weight = getattr(module.layer, module.name)
                for other in (key for key, p in model.named_parameters() if p is weight):
                    arguments.warn(
                        f"LoRA: merging has untied {name}.{module.name} from {other}; the state "
                        "dict now fits only a model in which they are not tied"
                    )

    def extra_repr(self) -> str:
        return f"{self.layer!r}, rank={self.rank}, alpha={self.alpha}"
