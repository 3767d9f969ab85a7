"""The methods of PyTorch's modules that are other spellings of ours."""

from typing import Any, Self

from toolkit.graph.nodes import is_shared
from toolkit.state.members import Holder
from toolkit.state.variables import Buffer, Parameter
from toolkit.support import habits


@habits.absent(
    {
        "to cuda cpu": "there is one device, which tk.set_backend chooses; for a dtype, write "
        'model.astype("float64")',
        "float double": 'write model.astype("float32") or model.astype("float64")',
        "half bfloat16": 'models stay float32; write tk.set_matmul_precision("bfloat16")',
        "compile": "leave it out, since every call compiles itself",
        "share_memory": "train in several processes with toolkit.distributed",
        "register_forward_hook register_forward_pre_hook": "layers.Capture(model, name) returns "
        "an inner layer's output",
        "register_backward_hook register_full_backward_hook": "tk.debug.inspect gives each "
        "layer's gradient",
        "flatten_parameters": "leave it out",
    }
)
class TorchNames(Holder):
    """The base of `Module`, which supplies what these methods call."""

    __slots__ = ()

    @property
    def training(self) -> Any:
        """`training_mode`, unless a class of your own stores something under this name."""
        own = vars(self)
        return own["training"] if "training" in own else own["training_mode"]

    @training.setter
    def training(self, value: Any) -> None:
        is_built_in = type(self).__module__.startswith("toolkit.") and isinstance(value, bool)
        vars(self)["training_mode" if is_built_in else "training"] = value

    def zero_grad(self: Any, set_to_none: bool = True) -> None:
        """Sets every parameter's `grad` to zero. It never becomes None, whatever is passed."""
        self.zero_grad_parameters()

    def requires_grad_(self: Any, requires_grad: bool = True) -> Any:
        """Calls `unfreeze` or, with False, `freeze`, and returns this module."""
        return self.unfreeze() if requires_grad else self.freeze()

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Sets an attribute to ``Buffer(tensor)``, or to None."""
        is_ready = tensor is None or is_shared(tensor)
        setattr(self, name, tensor if is_ready else Buffer(tensor, persistent=persistent))

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Sets an attribute to a `Parameter`, or to None."""
        if param is not None and not isinstance(param, Parameter):
            raise TypeError(f"{name}: expected a Parameter or None, got {type(param).__name__}")
        setattr(self, name, param)

    def add_module(self, name: str, module: Any) -> Self:
        """Sets an attribute to a module, or to None."""
        if module is not None and not isinstance(module, Holder):
            raise TypeError(f"{name}: expected a Module or None, got {type(module).__name__}")
        setattr(self, name, module)
        return self
