"""Export to ONNX: a converter for each op, and the graph that they write into."""
