"""Public functions on tensors, and on functions of them."""

from toolkit.func.grad import functional_call, grad, value_and_grad

__all__ = ["functional_call", "grad", "value_and_grad"]
