"""The toolkit with the models in plain PyTensor, which name and lay out weights their own way."""

import re

import numpy as np

from benchmarking import handwritten, with_toolkit

# From the ends of these models' parameter names to PyTorch's.
RENAMED = {
    r"\bw$": "weight",
    r"\bb$": "bias",
    r"\btable$": "table.weight",
    r"in_proj\.(\w+)$": r"in_proj_\1",
    r"from_input\.(\w+)$": r"\1_ih_l0",
    r"from_state\.(\w+)$": r"\1_hh_l0",
}


class Entry(with_toolkit.Entry):
    models = handwritten

    def in_torch(self, name: str, array: np.ndarray) -> tuple[str, np.ndarray]:
        view = array.T if name.endswith(".w") else array
        for pattern, replacement in RENAMED.items():
            name = re.sub(pattern, replacement, name)
        return name, view
