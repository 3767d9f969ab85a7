"""The passes and kernels, for functions that others compile with PyTensor."""
