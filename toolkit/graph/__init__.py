"""Walking PyTensor graphs, and nests of lists, tuples and dicts."""
