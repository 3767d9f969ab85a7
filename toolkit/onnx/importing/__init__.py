"""Import from ONNX: a file is read into plain records, which a module traces node by node."""
