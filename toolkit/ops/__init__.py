"""One PyTensor op for each hot operation, and the rewrites that run graphs on the kernels."""
