"""The converters from ONNX's operators, by family. Importing these files fills the table.

An argument that older opsets give as an attribute, and newer ones as an input, has one name, so
one converter serves both.
"""

from toolkit.onnx.importing.operators import (  # noqa: F401
    algebra,
    control,
    elementwise,
    indexing,
    norms,
    recurrent,
    resizing,
    shapes,
    windows,
)
