"""ONNX files: `toolkit.export_onnx` writes them, and `toolkit.import_onnx` reads them.

The names here serve to teach the latter more operators. The files beside this one are the
exporter, with a converter for each op; the importer is in ``importing``.
"""

from toolkit.onnx.importing.conversion import Node
from toolkit.onnx.importing.model import ImportedModel
from toolkit.onnx.importing.table import UnsupportedError, converter

__all__ = ["ImportedModel", "Node", "UnsupportedError", "converter"]
